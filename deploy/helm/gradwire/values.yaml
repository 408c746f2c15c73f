replicas: 2

image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

gpu:
  # For each replica. With any, a replica fails to start rather than fall back to the CPU.
  count: 0
  resource: nvidia.com/gpu
  runtimeClassName: ""

# The server takes its threads and its memory caps from these limits.
resources:
  limits:
    cpu: "4"
    memory: 16Gi

tls:
  enabled: true
  # Required unless disabled: a Secret with tls.crt and tls.key, valid for the service's name.
  secretName: ""
  # For mutual TLS: a Secret with ca.crt.
  clientCaSecretName: ""

tokens:
  enabled: true
  # Required unless disabled: a Secret whose key "tokens" has lines of "tenant token".
  secretName: ""

# How long calls in hand may go on when a pod is stopped.
drainSeconds: 20
logLevel: info
# More of the server's flags, such as {dataset_memory_mib: 6000}.
flags: {}

cache:
  # False: compiled kernels last only as long as the pod.
  persistent: true
  sizeGi: 4
  storageClassName: ""

service:
  port: 50051

disruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: true
  # Who may call, as NetworkPolicy peers. The default is every pod of the release's namespace.
  clients:
    - podSelector: {}
  # Who may read the metrics, which need no token.
  scrapers:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

metrics:
  # Serves them, and marks the pods with prometheus.io annotations.
  enabled: true
  # For the Prometheus Operator.
  podMonitor:
    enabled: false
    labels: {}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
