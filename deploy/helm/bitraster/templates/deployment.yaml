{{- $access := .Values.access }}
{{- if not (or $access.tokenSecret (and $access.tlsSecret $access.mutualTls) $access.allowUnauthenticated) }}
{{- fail "set access.tokenSecret, mutual TLS, or access.allowUnauthenticated" }}
{{- end }}
{{- if not (kindIs "string" .Values.image) }}
{{- fail "image is one string, such as registry.example.com/bitraster:0.1.0" }}
{{- end }}
{{- $gpus := int .Values.gpus }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "bitraster.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  {{- if .Values.strategy }}
  strategy: {{ toJson .Values.strategy }}
  {{- else if $gpus }}
  # An old pod must give up its GPUs before a new one can have them.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "bitraster.labels" . | nindent 6 }}
  template:
    metadata:
      {{- $labels := include "bitraster.labels" . | fromYaml }}
      labels: {{ include "bitraster.textMap" (list .Values.podLabels $labels) }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "9464" }}
      annotations: {{ include "bitraster.textMap" (list $scrape .Values.podAnnotations) }}
    spec:
      automountServiceAccountToken: false
      {{- /* It is missing after `helm upgrade --reuse-values` from a chart that lacked it. */}}
      {{- $grace := .Values.terminationGracePeriodSeconds }}
      terminationGracePeriodSeconds: {{ kindIs "invalid" $grace | ternary 30 $grace }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - {{ include "bitraster.textMap" (list (kindIs "map" . | ternary . (dict "name" .))) }}
        {{- end }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      nodeSelector: {{ include "bitraster.textMap" (list .Values.nodeSelector) }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: {{ .Values.image | quote }}
          {{- with .Values.imagePullPolicy }}
          imagePullPolicy: {{ quote . }}
          {{- end }}
          {{- with .Values.env }}
          env: {{ include "bitraster.env" . }}
          {{- end }}
          args:
            - --device={{ include "bitraster.devices" . }}
            - {{ print "--audit_fraction=" .Values.auditFraction | quote }}
            {{- range include "bitraster.memoryFlags" . | fromJsonArray }}
            - {{ . }}
            {{- end }}
            {{- if $access.tokenSecret }}
            - --tokens=/secrets/tokens/tokens
            {{- end }}
            {{- if $access.tlsSecret }}
            - --tls_cert=/secrets/tls/tls.crt
            - --tls_key=/secrets/tls/tls.key
            {{- end }}
            {{- if $access.mutualTls }}
            - --tls_client_ca=/secrets/tls/ca.crt
            {{- end }}
            {{- if $access.allowUnauthenticated }}
            - --allow_unauthenticated
            {{- end }}
            {{- range .Values.extraFlags }}
            - {{ . | quote }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          {{- $gpuLimit := ternary (dict "limits" (dict "nvidia.com/gpu" $gpus)) dict (gt $gpus 0) }}
          resources: {{ toJson (merge $gpuLimit (.Values.resources | default dict)) }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            {{ include "bitraster.probe" . }}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            {{ include "bitraster.probe" . }}
            periodSeconds: 5
          livenessProbe:
            {{ include "bitraster.probe" . }}
            timeoutSeconds: 5
          {{- $secrets := dict "tokens" $access.tokenSecret "tls" $access.tlsSecret }}
          volumeMounts:
            {{- range $name, $secret := $secrets }}{{ if $secret }}
            - {name: {{ $name }}, mountPath: /secrets/{{ $name }}, readOnly: true}
            {{- end }}{{ end }}
      volumes:
        {{- range $name, $secret := $secrets }}{{ if $secret }}
        - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}{{ end }}
