# Built from the project's Dockerfile.
image: bitraster:0.1.0
# Always, IfNotPresent or Never. Empty leaves the choice to Kubernetes.
imagePullPolicy: ""
# For a private registry: [{name: my-secret}], or just [my-secret].
imagePullSecrets: []

replicas: 2
# The Deployment's strategy. If it is empty, pods with GPUs are stopped and replaced one at a time,
# which needs no spare GPU, and pods without GPUs take Kubernetes's default.
strategy: {}
# For each pod. With 0 it serves on the CPU.
gpus: 1
# Often `nvidia`, on a cluster whose default runtime does not provide GPUs.
runtimeClassName: ""
# The server's memory flags follow from limits.memory: see docs/operating.md.
resources:
  requests: {cpu: "2", memory: 8Gi}
  limits: {memory: 16Gi}
auditFraction: 0.01
# More flags for the server. They come last, and so override the chart's.
extraFlags: []
# As in a container's spec: [{name: ..., value: ...}], or with valueFrom.
env: []
# Keep it above the server's --drain_seconds, which is 20 by default.
terminationGracePeriodSeconds: 30

nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}

access:
  # A secret whose key `tokens` has a bearer token on each line.
  tokenSecret: bitraster-tokens
  # A secret with tls.crt and tls.key, and for mutual TLS ca.crt.
  tlsSecret: ""
  # Requires clients' certificates. It needs tlsSecret.
  mutualTls: false
  allowUnauthenticated: false

# Needs a custom-metrics adapter that serves `metric`: see docs/operating.md.
autoscaling:
  enabled: false
  maxReplicas: 8
  metric: bitraster_mean_queue_seconds
  target: 50m
