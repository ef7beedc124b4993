# Part way through a roll-out: some topics are enforced, and the rest are only reported on.
kafka:
  bootstrap: [kafka-1.example.com:9092, kafka-2.example.com:9092]

listen:
  address: 0.0.0.0:19092               # broker N is served on 19093 + N
  advertise: schemagate.example.com

admin:
  address: 0.0.0.0:9464

registry:
  url: https://registry.example.com
  username: schemagate
  password: "${REGISTRY_PASSWORD}"

topics:
  - match: orders
    key: { nulls: reject }
  - match: eu.orders                   # a mirror, which has no subject of its own
    value: { subject: orders-value }
  - match: "clicks.*"                  # better unchecked than late
    on_outage: pass
  - match: "logs.*"
    action: off
  - match: "*"
    action: report
