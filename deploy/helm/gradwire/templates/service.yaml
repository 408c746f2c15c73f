# Headless: its name resolves to every ready replica, and a client talks to each one itself.
apiVersion: v1
kind: Service
metadata:
  {{- include "gradwire.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "gradwire.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.service.port }}, targetPort: grpc}
