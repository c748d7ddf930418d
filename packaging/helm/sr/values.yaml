# docs/kubernetes.md explains these. image and config are required.

image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 3

# The content of sr.yaml. To keep secrets out of your values, refer to them as ${NAME} or as files.
config: {}

# The variables for ${NAME}, as in a container.
env: []
envFrom: []
# Names of Secrets. The keys of each are files in /secrets/NAME.
secrets: []
# The name of a Secret whose keys are NAME.json, for context://NAME.
contextsSecret: ""
# For state_store and dead_letter.file. Every pod mounts them.
volumes: []
volumeMounts: []

resources:
  requests: {cpu: 100m, memory: 256Mi}

# /readyz fails while a flow is in trouble, and that holds up a rollout. /healthz does not.
readinessPath: /readyz

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

# A ServiceMonitor and a PrometheusRule. They need the Prometheus Operator.
monitoring:
  enabled: false
  # The labels by which your Prometheus selects them.
  labels: {}
