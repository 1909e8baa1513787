# See docs/how-to/kubernetes.md.

# Required. The hub's public base URL.
url: ""

image:
  # Required. Where you pushed the image that the Dockerfile builds.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required. A Secret with ENCRYPTION_KEY and, for PostgreSQL, DATABASE_URL. Each of its keys is a variable for ${NAME} in
# `config`, and a file in /etc/legate/secrets.
secretName: ""

# postgres, or sqlite with one replica.
database: postgres
replicas: 2
# Recreate stops every node before it starts a new one, which a change of the database's format needs. SQLite always does.
strategy: RollingUpdate
sqlite:
  size: 10Gi
  storageClass: ""

# The rest of the hub's config, such as users, agents and proxies. See docs/reference/configuration.md.
config: {}

# Cedar policies by file name, as from --set-file 'policies.refunds\.cedar=refunds.cedar'.
policies: {}
# Or the name of a ConfigMap of your own that holds them.
policiesConfigMap: ""

# Lets this cluster's service accounts sign in, as the workload issuer `kubernetes`.
serviceAccountSignIn:
  enabled: false
  # The `issuer` in: kubectl get --raw /.well-known/openid-configuration
  issuer: https://kubernetes.default.svc.cluster.local
  jwks: https://kubernetes.default.svc/openid/v1/jwks

# The pod's grace period is the first two and 15 s more. An idle pod stops after the delay.
shutdown:
  delaySeconds: 5
  timeoutSeconds: 600
  callerTimeoutSeconds: 60

ports:
  http: 7420
  metrics: 9464

service:
  type: ClusterIP
  annotations: {}

ingress:
  enabled: false
  className: ""
  annotations: {}
  # The Secret with the certificate for the host of `url`.
  tlsSecretName: ""

serviceAccountAnnotations: {}
resources:
  requests: { cpu: 250m, memory: 512Mi }
  limits: { memory: 2Gi }
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
env: []
volumes: []
volumeMounts: []
