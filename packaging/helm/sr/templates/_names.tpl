{{/* A Service's name starts with a letter and has no dot, which a release's need not. */}}
{{- define "sr.name" -}}
{{- $release := .Release.Name | replace "." "-" -}}
{{- if regexMatch "^sr(-|$)" $release }}{{ $release }}{{ else }}sr-{{ $release }}{{ end -}}
{{- end }}

{{- define "sr.selector" -}}
app.kubernetes.io/name: sr
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sr.labels" -}}
{{ include "sr.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* What is added right after this, at an indent of four, is a further label. */}}
{{- define "sr.metadata" -}}
metadata:
  name: {{ include "sr.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "sr.labels" . | nindent 4 }}
{{- end }}
