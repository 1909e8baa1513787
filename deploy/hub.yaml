# The config of both nodes in compose.yaml.
url: ${HUB_URL}
listen: 0.0.0.0:7420
database: postgres://legate:${POSTGRES_PASSWORD}@postgres/legate
encryptionKey: ${ENCRYPTION_KEY}
policies: /etc/legate/policies
metrics: { listen: "0.0.0.0:9464" }
proxies: { trusted: [172.29.74.10] }
shutdown: { delay: 5s }
users:
  - { id: admin, apiKey: "${ADMIN_KEY}", groups: [admin] }
