scrape_configs:
  - job_name: tessera
    scrape_interval: 5s
    static_configs:
      - targets: [tessera:8000]
