{{- define "bitraster.labels" -}}
app.kubernetes.io/name: bitraster
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "bitraster.devices" -}}
{{- range $i := until (int .Values.gpus) }}{{ if $i }},{{ end }}cuda:{{ $i }}{{ else }}cpu{{ end }}
{{- end }}

{{/* The kubelet's gRPC probe does not speak TLS. */}}
{{- define "bitraster.probe" -}}
{{ if .Values.access.tlsSecret }}tcpSocket{{ else }}grpc{{ end }}: {port: 50051}
{{- end }}

{{/* A scalar as a string. Helm reads `1` and `true` as other types, and prints 1000000 as 1e+06. */}}
{{- define "bitraster.text" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}

{{/* Merges a list of maps into one map of strings, as JSON. Later maps win, and null removes a key. */}}
{{- define "bitraster.textMap" -}}
{{- $merged := dict }}
{{- range . }}
  {{- range $key, $value := . }}
    {{- $_ := set $merged $key (include "bitraster.text" $value) }}
    {{- if kindIs "invalid" $value }}{{ $_ = unset $merged $key }}{{ end }}
  {{- end }}
{{- end }}
{{- toJson $merged }}
{{- end }}

{{/* A container's `env` as JSON, with each `value` as a string. */}}
{{- define "bitraster.env" -}}
{{- if not (kindIs "slice" .) }}
  {{- fail "env is a list, such as [{name: CUDA_MODULE_LOADING, value: EAGER}]" }}
{{- end }}
{{- $entries := deepCopy . }}
{{- range $entries }}
  {{- if and (kindIs "map" .) (not (kindIs "invalid" .value)) }}
    {{- $_ := set . "value" (include "bitraster.text" .value) }}
  {{- end }}
{{- end }}
{{- toJson $entries }}
{{- end }}
