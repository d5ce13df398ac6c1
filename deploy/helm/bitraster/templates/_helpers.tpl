{{- define "bitraster.labels" -}}
app.kubernetes.io/name: bitraster
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "bitraster.devices" -}}
{{- range $i := until (int .Values.gpus) }}{{ if $i }},{{ end }}cuda:{{ $i }}{{ else }}cpu{{ end }}
{{- end }}

{{/* The kubelet's gRPC probe does not speak TLS. */}}
{{- define "bitraster.probe" -}}
{{ if .Values.access.tlsSecret }}tcpSocket{{ else }}grpc{{ end }}: {port: 50051}
{{- end }}
