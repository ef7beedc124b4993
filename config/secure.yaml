# SASL_SSL on both legs, with one port for all brokers behind a load balancer.
kafka:
  bootstrap: [kafka-1.example.com:9093, kafka-2.example.com:9093]
  tls: { ca: ca.pem }
  account:                             # for the proxy's own connections; clients log in as themselves
    sasl: { mechanism: SCRAM-SHA-512, username: schemagate, password: "${KAFKA_PASSWORD}" }

listen:
  address: 0.0.0.0:9093
  tls: { cert: proxy.pem, key: proxy.key }
  sni: "b{node}.kafka.example.com"
  proxy_protocol: true

admin:
  address: 0.0.0.0:9464

registry:
  url: https://registry.example.com

topics:
  - match: orders                      # enforced for one service so far
    principals: [checkout]
  - match: orders
    action: report
