kafka:
  bootstrap: [kafka:9092]

listen:
  address: 0.0.0.0:19092
  advertise: localhost

admin:
  address: 0.0.0.0:9464

registry:
  kind: builtin
  address: 0.0.0.0:8081
  username: writer
  password: "${REGISTRY_PASSWORD}"

topics:
  - match: "*"
