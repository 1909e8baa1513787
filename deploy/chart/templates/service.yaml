apiVersion: v1
kind: Service
metadata:
  name: {{ include "legate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "legate.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "legate.selector" . | nindent 4 }}
  ports:
    - { name: http, port: {{ int .Values.ports.http }}, targetPort: http }
    {{- with include "legate.grpcPort" . }}
    - { name: grpc, port: {{ . }}, targetPort: grpc }
    {{- end }}
---
# Metrics need no token, so they are never on the Service that may be published.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "legate.name" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "legate.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "legate.selector" . | nindent 4 }}
  ports:
    - { name: metrics, port: {{ int .Values.ports.metrics }}, targetPort: metrics }
