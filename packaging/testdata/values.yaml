# Every value of the chart, and keys in mixed case.
image: {repository: registry.example.net/sr, tag: "1.0", pullPolicy: Always}
imagePullSecrets: [{name: registry}]
replicas: 2
env:
  - name: CENTRAL_PASSWORD
    valueFrom: {secretKeyRef: {name: central, key: password}}
envFrom: [{secretRef: {name: more}}]
secrets: [east.creds, central-tls]
contextsSecret: contexts
volumes: [{name: data, persistentVolumeClaim: {claimName: sr}}]
volumeMounts: [{name: data, mountPath: /data/}]
resources: {limits: {memory: 1Gi}}
readinessPath: /healthz
podAnnotations: {team: orders}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, preference: {matchExpressions: [{key: pool, operator: Exists}]}}
monitoring: {enabled: true, labels: {release: prometheus}}
config:
  name: EAST
  Monitor_Port: 9090
  max_buffer: 134217728
  state_store: /data
  Streams:
    - stream: ORDERS
      source_url: nats://east.example.net
      target_url: nats://sr:${CENTRAL_PASSWORD}@central.example.net
      filter_subject: orders.{partition}.>
      partitions: 4
      start_sequence: 123456789012
      on_error: dead_letter
      dead_letter: {file: /data/letters.jsonl}
    - {stream: "KV_*", source_url: east.example.net, target_url: central.example.net, Leader_Election_Name: buckets}
  heartbeats:
    url: nats://east.example.net
    subjects: [{subject: heartbeats.EAST}]
