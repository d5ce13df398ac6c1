{{- $access := .Values.access }}
{{- if not (or $access.tokenSecret (and $access.tlsSecret $access.mutualTls) $access.allowUnauthenticated) }}
{{- fail "set access.tokenSecret, mutual TLS, or access.allowUnauthenticated" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "bitraster.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "bitraster.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "bitraster.labels" . | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: {{ .Values.image | quote }}
          args:
            - --device={{ include "bitraster.devices" . }}
            - --audit_fraction={{ .Values.auditFraction }}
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
          {{- $gpus := ternary (dict "limits" (dict "nvidia.com/gpu" .Values.gpus)) dict (gt (int .Values.gpus) 0) }}
          resources: {{ toJson (merge $gpus .Values.resources) }}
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
        - {name: {{ $name }}, secret: {secretName: {{ $secret }}}}
        {{- end }}{{ end }}
