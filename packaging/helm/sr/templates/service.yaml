apiVersion: v1
kind: Service
{{ include "sr.metadata" . }}
spec:
  clusterIP: None
  # The metrics of a pod that is not ready matter most.
  publishNotReadyAddresses: true
  selector:
    {{- include "sr.selector" . | nindent 4 }}
  ports:
    - {name: monitor, port: {{ (include "sr.config" . | fromYaml).monitor_port | int }}, targetPort: monitor}
