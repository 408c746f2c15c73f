replicas: 2

image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # Empty: the chart's appVersion. To pin a digest, write TAG@sha256:DIGEST.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

gpu:
  # For each replica. With any, a replica fails to start rather than fall back to the CPU.
  count: 0
  resource: nvidia.com/gpu
  runtimeClassName: ""

# The server takes its threads and all its memory caps from these limits.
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
# More of the server's flags, such as {dataset_memory_mib: 6000}. A pod with an unknown one exits.
flags: {}

cache:
  # Of the volume. Compiled kernels fill at most three quarters of it.
  sizeGi: 4
  # A ReadWriteMany claim, which all replicas share. Empty: each has a cache as long as its pod lasts.
  claimName: ""

rollout:
  # Between one replica's start and the next one's stop. It must outlast the cluster's DNS cache,
  # commonly 30 seconds, or clients may know only addresses that have gone.
  pauseSeconds: 35
  # New pods that start before an old one stops. Each needs room of its own, GPUs included.
  surge: 0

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

# True where pods may not choose their user and group, as on OpenShift.
platformAssignsUser: false
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
