{{- if .Values.ingress.enabled }}
{{- $host := (urlParse .Values.url).hostname }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "legate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "legate.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecretName }}
  tls:
    - { hosts: [{{ quote $host }}], secretName: {{ quote . }} }
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          # Metadata lies under /.well-known, also where the URL has a path.
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ include "legate.name" . }}, port: { name: http } }
{{- end }}
