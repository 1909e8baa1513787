apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "legate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "legate.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
automountServiceAccountToken: false
