{{- define "schemagate.name" -}}
{{ (contains .Chart.Name .Release.Name) | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "schemagate.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "schemagate.config" -}}
{{- $defaults := dict "listen" (dict "advertise" (printf "%s.%s.svc" (include "schemagate.name" .) .Release.Namespace)) }}
{{- $addresses := dict "listen" (dict "address" (printf "0.0.0.0:%d" (int .Values.service.port))) "admin" (dict "address" "0.0.0.0:9464") }}
{{- $config := mergeOverwrite $defaults (deepCopy .Values.config) $addresses }}
{{- if eq ($config.registry.kind | default "") "builtin" }}
{{- $_ := set $config "registry" (omit $config.registry "url") }}
{{- $_ := set $config.registry "address" "0.0.0.0:8081" }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* The part of the config that only a restart changes. */}}
{{- define "schemagate.fixedConfig" -}}
{{- $config := include "schemagate.config" . | fromYaml }}
{{- $secured := list (hasKey $config.listen "tls") (hasKey $config.kafka "tls") (hasKey ($config.kafka.account | default dict) "sasl") }}
{{- toYaml (list $config.kafka.bootstrap (omit $config.listen "tls") $config.registry $config.limits $secured) }}
{{- end }}
