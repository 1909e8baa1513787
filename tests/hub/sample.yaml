url: http://127.0.0.1:7420 # public base URL and token issuer; may carry a path
listen: 127.0.0.1:7420
database: ./legate.db # or postgres://…
policies: ./policies # optional: a folder of .cedar files
outbound: { allow: [127.0.0.1] }
limits: { depth: 4 }
tokens: { ttl: 5m }
delegations: { ttl: 24h }
users:
  - { id: requester, apiKey: "${REQUESTER_KEY}", scope: ["security-scan:*"] }
  - { id: lead, apiKey: "${LEAD_KEY}", groups: [security, admin] }
agents:
  - {
      id: orchestrator,
      url: "http://127.0.0.1:7421",
      secret: "${ORCHESTRATOR_SECRET}",
      scope: ["security-scan:*"],
      delegatesTo: [specialist],
    }
  - { id: specialist, url: "http://127.0.0.1:7422", secret: "${SPECIALIST_SECRET}", scope: ["security-scan:*"] }
resources:
  - {
      id: repos,
      url: "http://127.0.0.1:7423",
      secret: "${REPOS_SECRET}",
      scope: ["security-scan:*"],
      acceptsHandoff: true,
    }
