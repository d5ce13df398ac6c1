# Headless: its name has every pod's address, and the clients take turns among them.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "bitraster.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "bitraster.labels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051}
    - {name: metrics, port: 9464}
