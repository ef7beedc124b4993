apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "schemagate.name" . }}
  labels: {{- include "schemagate.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "schemagate.labels" . | nindent 6 }}
