# Kafka behind schemagate, a producer that is sometimes careless, Prometheus and Grafana.
# Only the proxy can reach Kafka. From the host, bootstrap from localhost:19092.
name: schemagate

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    networks: [brokers]

  schemagate:
    build: { context: ., dockerfile: deploy/Dockerfile }
    depends_on: [kafka]
    environment:
      REGISTRY_PASSWORD: ${REGISTRY_PASSWORD:-try-it-out}
    volumes:
      - ./deploy/compose/schemagate.yaml:/etc/schemagate/schemagate.yaml:ro
    ports:
      - 127.0.0.1:19092:19092 # bootstrap
      - 127.0.0.1:19094:19094 # broker 1
      - 127.0.0.1:8081:8081 # the built-in registry
      - 127.0.0.1:9464:9464 # metrics
    networks: [default, brokers]
    stop_grace_period: 25s

  producer:
    image: python:3.11-slim
    command: [sh, -c, 'pip install --quiet "confluent-kafka[avro]==2.16.2" && exec python -u /producer.py']
    environment:
      BOOTSTRAP: localhost:19092
      REGISTRY_URL: http://localhost:8081
      REGISTRY_LOGIN: writer:${REGISTRY_PASSWORD:-try-it-out}
    volumes:
      - ./deploy/compose/producer.py:/producer.py:ro
    # So that `localhost`, which the proxy advertises for the host's sake, is right here too.
    network_mode: service:schemagate
    restart: on-failure

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
    volumes:
      - ./deploy/compose/grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
    ports: ["127.0.0.1:3000:3000"]

networks:
  brokers: { internal: true }
