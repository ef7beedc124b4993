# Sets bad records aside and writes the rest. `schemagate quarantine list --config FILE orders` shows them.
kafka:
  bootstrap: [127.0.0.1:9092]

registry:
  url: http://127.0.0.1:8081

topics:
  - match: orders
    action: quarantine
  - match: audit                       # its producers send bare JSON, with no schema id
    action: quarantine
    value: { framing: none }
