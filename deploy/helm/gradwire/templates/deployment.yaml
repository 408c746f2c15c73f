{{- $secrets := include "gradwire.secrets" . | fromYaml }}
{{- $resources := deepCopy .Values.resources }}
{{- range $resources }}
{{- if hasKey . $.Values.gpu.resource }}
{{- fail (printf "ask for %s with gpu.count, or the server would leave it unused" $.Values.gpu.resource) }}
{{- end }}
{{- end }}
{{- if .Values.gpu.count }}
{{- $_ := set $resources.limits .Values.gpu.resource .Values.gpu.count }}
{{- end }}
# Not a StatefulSet, which would not replace a pod while its node is unreachable.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gradwire.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  minReadySeconds: {{ .Values.rollout.pauseSeconds }}
  strategy:
    rollingUpdate:
      maxSurge: {{ .Values.rollout.surge }}
      maxUnavailable: {{ ternary 0 1 (gt (int .Values.rollout.surge) 0) }}
  selector:
    matchLabels:
      {{- include "gradwire.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gradwire.labels" . | nindent 8 }}
      annotations:
        {{- if .Values.metrics.enabled }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 10 }}
      securityContext:
        runAsNonRoot: true
        {{- if not .Values.platformAssignsUser }}
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        {{- end }}
        # Or each start would open the cache to the group, and the server would not trust its entries.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      {{- with .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}:
        {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: server
          {{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository }}
          image: {{ printf "%s:%s" $repository (default .Chart.AppVersion .Values.image.tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [gradwire-server]
          args:
            {{- include "gradwire.flags" . | trim | nindent 12 }}
          ports:
            - {name: grpc, containerPort: {{ .Values.service.port }}}
            - {name: health, containerPort: 50052}
            {{- if .Values.metrics.enabled }}
            - {name: metrics, containerPort: 9090}
            {{- end }}
          # A GPU's driver can take a minute to start.
          startupProbe:
            grpc: {port: 50052, service: liveness}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            grpc: {port: 50052, service: liveness}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            grpc: {port: 50052, service: readiness}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml $resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: cache, mountPath: /var/cache/gradwire}
            {{- range $folder, $_ := $secrets }}
            - {name: {{ $folder }}, mountPath: /etc/gradwire/{{ $folder }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $folder, $name := $secrets }}
        - name: {{ $folder }}
          secret: {secretName: {{ quote $name }}, defaultMode: 288}  # 0440
        {{- end }}
        - name: cache
          {{- if .Values.cache.claimName }}
          persistentVolumeClaim: {claimName: {{ quote .Values.cache.claimName }}}
          {{- else }}
          emptyDir: {sizeLimit: {{ .Values.cache.sizeGi }}Gi}
          {{- end }}
