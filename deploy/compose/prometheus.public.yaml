global: {scrape_interval: 5s, evaluation_interval: 15s}
rule_files: [/etc/prometheus/alerts.yaml]
scrape_configs:
  - job_name: tessera
    static_configs:
      - targets: [tessera:8000]
    authorization: {credentials_file: /run/secrets/api-key}
