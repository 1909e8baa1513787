{{- if eq .Values.database "sqlite" }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "legate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "legate.labels" . | nindent 4 }}
  annotations:
    # It holds the journal, which an uninstall must not delete.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.sqlite.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ quote .Values.sqlite.size }} }
{{- end }}
