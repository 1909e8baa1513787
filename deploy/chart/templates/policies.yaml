{{- if not .Values.policiesConfigMap }}
{{- /* The name never changes, so every pod, old or new, follows the same policies. No pod restarts for them. */}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "legate.name" . }}-policies
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "legate.labels" . | nindent 4 }}
data: {{ toJson .Values.policies }}
{{- end }}
