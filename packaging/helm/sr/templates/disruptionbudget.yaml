apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "sr.metadata" . }}
spec:
  maxUnavailable: 1
  # An end that is down makes pods unready, and must not keep a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "sr.selector" . | nindent 6 }}
