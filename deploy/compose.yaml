# Two nodes, PostgreSQL and a load balancer. See docs/reference/operations.md.
name: legate

x-node: &node
  build: ..
  init: true
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # More than shutdown.delay, shutdown.timeout and 10 s to close.
  stop_grace_period: 620s
  environment:
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    ENCRYPTION_KEY: ${ENCRYPTION_KEY:?set it in deploy/.env}
    ADMIN_KEY: ${ADMIN_KEY:?set it in deploy/.env}
    HUB_URL: ${HUB_URL:-http://127.0.0.1:7420}
  volumes:
    - ./hub.yaml:/data/legate.yaml:ro
    - ./policies:/etc/legate/policies:ro
    - backups:/data
  depends_on:
    postgres: { condition: service_healthy }

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: legate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets a new database up listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=legate]
      interval: 2s
      retries: 30

  # The addresses are fixed: nginx resolves a name once, and the hub knows its proxy by address.
  node1:
    <<: *node
    networks: { default: { ipv4_address: 172.29.74.11 } }

  node2:
    <<: *node
    networks: { default: { ipv4_address: 172.29.74.12 } }

  balancer:
    image: nginx:stable
    restart: unless-stopped
    ports: ["127.0.0.1:7420:7420"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    networks: { default: { ipv4_address: 172.29.74.10 } }
    depends_on:
      node1: { condition: service_healthy }
      node2: { condition: service_healthy }

networks:
  default:
    ipam:
      config: [{ subnet: 172.29.74.0/24, ip_range: 172.29.74.128/25 }]

volumes:
  database:
  backups:
