apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "schemagate.name" . }}
  labels: {{- include "schemagate.labels" . | nindent 4 }}
data:
  schemagate.yaml: |
    {{- include "schemagate.config" . | nindent 4 }}
