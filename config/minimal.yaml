# Rejects bad records on one topic. Producers bootstrap from 127.0.0.1:19092.
kafka:
  bootstrap: [127.0.0.1:9092]

registry:
  url: http://127.0.0.1:8081

topics:
  - match: orders
