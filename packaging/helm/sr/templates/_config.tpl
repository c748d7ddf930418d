{{/*
sr.config is the text of sr.yaml. Every flow and the heartbeats are elected,
even with one replica, since a rollout runs the old pod beside the new.
*/}}
{{- define "sr.config" -}}
{{- $config := include "sr.lowerKeys" .Values.config | fromYaml -}}
{{- $_ := required "config.name is required: config holds the content of sr.yaml" $config.name -}}
{{- $_ = set $config "monitor_port" ($config.monitor_port | default 8080) -}}
{{- if not (has ($config.monitor_host | default "::") (list "0.0.0.0" "::" "[::]")) -}}
  {{- fail "config.monitor_host must be 0.0.0.0 or unset, or the probes cannot reach the pod" -}}
{{- end -}}
{{- include "sr.needsVolume" (list $ "state_store" $config.state_store) -}}
{{- include "sr.needsVolume" (list $ "logfile" $config.logfile) -}}

{{- $flows := list -}}
{{- range $config.streams -}}
  {{- $flow := include "sr.lowerKeys" . | fromYaml -}}
  {{- $_ = set $flow "leader_election_name" ($flow.leader_election_name | default "fleet") -}}
  {{- with $flow.dead_letter -}}
    {{- include "sr.needsVolume" (list $ "dead_letter.file" (include "sr.lowerKeys" . | fromYaml).file) -}}
  {{- end -}}
  {{- $flows = append $flows $flow -}}
{{- end -}}
{{- with $flows }}{{ $_ = set $config "streams" . }}{{ end -}}

{{- with $config.heartbeats -}}
  {{- $_ = set $config "heartbeats" (set (include "sr.lowerKeys" . | fromYaml) "leader_election" true) -}}
{{- end -}}
{{- toYaml $config -}}
{{- end }}

{{/* sr takes keys in any letter case, so the chart must find them in any. */}}
{{- define "sr.lowerKeys" -}}
{{- if not (kindIs "map" .) -}}
  {{- fail "in config, streams is a list of blocks of keys, and heartbeats and dead_letter are such blocks" -}}
{{- end -}}
{{- $lower := dict -}}
{{- range $key, $value := . -}}
  {{- if hasKey $lower (lower $key) }}{{ fail (printf "config gives %s twice" (lower $key)) }}{{ end -}}
  {{- $_ := set $lower (lower $key) $value -}}
{{- end -}}
{{- toYaml $lower -}}
{{- end }}

{{/* sr.needsVolume takes the root, a key and its path. What sr writes anywhere else is refused, or ends with the pod. */}}
{{- define "sr.needsVolume" -}}
{{- $root := index . 0 }}{{ $key := index . 1 -}}
{{- with index . 2 -}}
  {{- $path := printf "%s/" (clean .) -}}
  {{- $mounted := false -}}
  {{- range $root.Values.volumeMounts -}}
    {{- if and (not .readOnly) (hasPrefix (printf "%s/" (clean .mountPath)) $path) }}{{ $mounted = true }}{{ end -}}
  {{- end -}}
  {{- if not $mounted -}}
    {{- fail (printf "%s is %s, and no writable entry of volumeMounts holds that; a pod's own files do not last" $key .) -}}
  {{- end -}}
{{- end -}}
{{- end }}
