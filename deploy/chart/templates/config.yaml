apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "legate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "legate.labels" . | nindent 4 }}
data:
  legate.yaml: |
    {{- include "legate.config" . | nindent 4 }}
