# No outside registry: serializers use http://127.0.0.1:8081, and schemas are stored in Kafka.
kafka:
  bootstrap: [127.0.0.1:9092]

registry:
  kind: builtin

topics:
  - match: "*"
