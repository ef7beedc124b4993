image:
  # No image is published: build deploy/Dockerfile and push it to your own registry.
  repository: schemagate
  # The chart's appVersion if empty.
  tag: ""
imagePullSecrets: []

replicas: 2

# The config file; see docs/configuration.md. The chart sets `listen.address` and `admin.address`, and
# `listen.advertise` defaults to the Service's name. A change to rules or certificates is reloaded in
# place, and any other rolls the pods.
config:
  kafka:
    bootstrap: [kafka:9092]
  registry:
    url: http://schema-registry:8081
  topics:
    - match: "*"
      action: report

service:
  type: ClusterIP
  annotations: {}
  # Clients bootstrap from this port.
  port: 19092
  # Each gets a port of the Service, unless `config.listen.sni` is set. List any that may join, too.
  brokerIds: [0, 1, 2, 3]

# Secrets whose keys become environment variables, for ${NAME} in the config.
envFromSecrets: []
# Secrets that are mounted at /etc/secrets/NAME, for certificates.
mountedSecrets: []

resources:
  requests: { cpu: 250m, memory: 128Mi }
  # `config.limits.memory`, and room for the program and its connections.
  limits: { memory: 512Mi }

podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "9464"
nodeSelector: {}
tolerations: []
