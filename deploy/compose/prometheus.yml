global:
  scrape_interval: 5s

scrape_configs:
  - job_name: schemagate
    static_configs:
      - targets: [schemagate:9464]
