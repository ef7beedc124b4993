{{- $config := include "schemagate.config" . | fromYaml }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "schemagate.name" . }}
  labels: {{- include "schemagate.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "schemagate.labels" . | nindent 4 }}
  ports:
    - { name: bootstrap, port: {{ .Values.service.port }} }
    {{- if not $config.listen.sni }}
    {{- range .Values.service.brokerIds }}
    - name: broker-{{ int . }}
      port: {{ dig "brokers" (toString (int .)) "port" (add $.Values.service.port 1 .) $config.listen }}
    {{- end }}
    {{- end }}
    {{- if eq ($config.registry.kind | default "") "builtin" }}
    - { name: registry, port: 8081 }
    {{- end }}
