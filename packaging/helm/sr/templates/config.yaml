{{- /* A Secret, since a URL in the configuration may hold a password. */ -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "sr.name" . }}-config
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "sr.labels" . | nindent 4 }}
stringData:
  sr.yaml: |
    {{- include "sr.config" . | nindent 4 }}
