{{- $name := include "legate.name" . }}
{{- $sqlite := eq .Values.database "sqlite" }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty (dig "tls" "cert" "" .Values.config)) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "legate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "legate.labels" . | nindent 4 }}
spec:
  # A pod may take its whole grace period to drain before the next one starts.
  progressDeadlineSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.timeoutSeconds 615 }}
  replicas: {{ int .Values.replicas }}
  strategy:
    {{- if or $sqlite (eq .Values.strategy "Recreate") }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
    {{- end }}
  selector:
    matchLabels: {{- include "legate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "legate.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "legate.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A node takes up to 10 s to close after it has drained.
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.timeoutSeconds 15 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "legate.selector" . | nindent 14 }}
      containers:
        - name: hub
          image: {{ printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/legate/config/legate.yaml]
          # A command under `kubectl exec` finds the config here.
          workingDir: /etc/legate/config
          envFrom:
            - secretRef: { name: {{ quote .Values.secretName }} }
          env: {{ toJson .Values.env }}
          ports:
            - { name: http, containerPort: {{ int .Values.ports.http }} }
            - { name: metrics, containerPort: {{ int .Values.ports.metrics }} }
            {{- with include "legate.grpcPort" . }}
            - { name: grpc, containerPort: {{ . }} }
            {{- end }}
          # A start may have a database to upgrade.
          startupProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          # This does not ask the database, since a restart would not bring that back.
          livenessProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - { name: config, mountPath: /etc/legate/config, readOnly: true }
            - { name: policies, mountPath: /etc/legate/policies, readOnly: true }
            - { name: secrets, mountPath: /etc/legate/secrets, readOnly: true }
            {{- if .Values.serviceAccountSignIn.enabled }}
            - { name: cluster, mountPath: /etc/legate/cluster, readOnly: true }
            {{- end }}
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: { name: {{ $name }} }
        - name: policies
          configMap: { name: {{ default (printf "%s-policies" $name) .Values.policiesConfigMap | quote }} }
        - name: secrets
          # The mode 0440.
          secret: { secretName: {{ quote .Values.secretName }}, defaultMode: 288 }
        {{- if .Values.serviceAccountSignIn.enabled }}
        # Any service account may read the cluster's keys, so this one needs no role.
        - name: cluster
          projected:
            sources:
              - serviceAccountToken: { path: token, expirationSeconds: 3600 }
              - configMap: { name: kube-root-ca.crt, items: [{ key: ca.crt, path: ca.crt }] }
        {{- end }}
        - name: data
          {{- if $sqlite }}
          persistentVolumeClaim: { claimName: {{ $name }} }
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
