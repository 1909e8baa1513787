{{- define "legate.name" -}}
{{- ternary .Release.Name (printf "%s-legate" .Release.Name) (contains "legate" .Release.Name) | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "legate.selector" -}}
app.kubernetes.io/name: legate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "legate.labels" -}}
{{ include "legate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The port of config.grpc.listen, if there is one. */}}
{{- define "legate.grpcPort" -}}
{{- dig "grpc" "listen" "" .Values.config | splitList ":" | last -}}
{{- end -}}

{{/* The hub's config file. */}}
{{- define "legate.config" -}}
{{- if eq (int .Values.ports.http) (int .Values.ports.metrics) -}}
{{- fail "ports.metrics must differ from ports.http" -}}
{{- end -}}
{{- $config := deepCopy .Values.config -}}
{{- $_ := set $config "url" .Values.url -}}
{{- $_ = set $config "listen" (printf "0.0.0.0:%d" (int .Values.ports.http)) -}}
{{- $_ = set $config "metrics" (dict "listen" (printf "0.0.0.0:%d" (int .Values.ports.metrics))) -}}
{{- $_ = set $config "database" (ternary "/data/legate.db" "${DATABASE_URL}" (eq .Values.database "sqlite")) -}}
{{- $_ = set $config "encryptionKey" "${ENCRYPTION_KEY}" -}}
{{- $_ = set $config "policies" "/etc/legate/policies" -}}
{{- $_ = set $config "watchPolicies" (default dict $config.watchPolicies) -}}
{{- with .Values.shutdown -}}
{{- $_ = set $config "shutdown" (dict "delay" (printf "%ds" (int .delaySeconds)) "timeout" (printf "%ds" (int .timeoutSeconds)) "callerTimeout" (printf "%ds" (int .callerTimeoutSeconds))) -}}
{{- end -}}
{{- with .Values.serviceAccountSignIn -}}
{{- if .enabled -}}
{{- $issuer := dict "id" "kubernetes" "issuer" .issuer "jwks" .jwks "ca" "/etc/legate/cluster/ca.crt" "tokenFile" "/etc/legate/cluster/token" -}}
{{- $_ = set $config "workloadIssuers" (append (default list $config.workloadIssuers) $issuer) -}}
{{- end -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}
