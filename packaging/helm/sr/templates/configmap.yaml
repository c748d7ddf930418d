apiVersion: v1
kind: ConfigMap
{{ include "sr.metadata" . }}
data:
  sr.yaml: |
    {{- include "sr.config" . | nindent 4 }}
