# Built from the project's Dockerfile.
image: bitraster:0.1.0
replicas: 2
# For each pod. With 0 it serves on the CPU.
gpus: 1
resources:
  requests: {cpu: "2", memory: 8Gi}
  limits: {memory: 16Gi}
auditFraction: 0.01
extraFlags: []
nodeSelector: {}
tolerations: []

access:
  # A secret whose key `tokens` has a bearer token on each line.
  tokenSecret: bitraster-tokens
  # A secret with tls.crt and tls.key, and for mutual TLS ca.crt.
  tlsSecret: ""
  mutualTls: false
  allowUnauthenticated: false

# Needs a custom-metrics adapter that serves `metric`: see docs/operating.md.
autoscaling:
  enabled: false
  maxReplicas: 8
  metric: bitraster_mean_queue_seconds
  target: 50m
