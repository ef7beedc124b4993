apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "schemagate.name" . }}
  labels: {{- include "schemagate.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: {{- include "schemagate.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "schemagate.labels" . | nindent 8 }}
      annotations:
        checksum/fixed-config: {{ include "schemagate.fixedConfig" . | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "schemagate.labels" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: schemagate
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          ports:
            - { name: bootstrap, containerPort: {{ .Values.service.port }} }
            - { name: admin, containerPort: 9464 }
          envFrom:
            {{- range .Values.envFromSecrets }}
            - secretRef: { name: {{ quote . }} }
            {{- end }}
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          lifecycle:
            # Until the Service has stopped sending new connections here.
            preStop:
              sleep: { seconds: 5 }
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # Whole directories, because a file that is mounted by subPath is never updated.
          volumeMounts:
            - { name: config, mountPath: /etc/schemagate }
            {{- range $index, $name := .Values.mountedSecrets }}
            - { name: secret-{{ $index }}, mountPath: "/etc/secrets/{{ $name }}" }
            {{- end }}
      volumes:
        - name: config
          configMap: { name: {{ include "schemagate.name" . }} }
        {{- range $index, $name := .Values.mountedSecrets }}
        - name: secret-{{ $index }}
          secret: { secretName: {{ quote $name }} }
        {{- end }}
