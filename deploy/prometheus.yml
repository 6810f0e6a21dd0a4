# What the Prometheus of compose.yaml scrapes.
scrape_configs:
  - job_name: arrayd
    scrape_interval: 15s
    authorization:
      credentials_file: /run/secrets/read-token
    static_configs:
      - targets: ["arrayd:7117"]
