# docker compose -f deploy/compose.yaml up --build
#
# Serves the built-in model on two CPU workers, beside Prometheus and Grafana. Nothing asks for a
# key, so every port is published on loopback only.
services:
  tessera:
    image: tessera:cpu
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu
    command: [--parallel, cfg=2]
    environment:
      TESSERA_ALLOW_UNAUTHENTICATED: "true"
    # Longer than the server may drain.
    stop_grace_period: 10m15s
    cap_drop: [ALL]
    volumes:
      - tessera-cache:/var/cache/tessera
    ports:
      - 127.0.0.1:50051:50051
      - 127.0.0.1:8000:8000
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./chart/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - tessera-prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone who reaches it may look, and there is no account with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tessera.json
    volumes:
      - ./compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/tessera.yaml:ro
      - ./compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/tessera.yaml:ro
      - ./chart/files/dashboard.json:/etc/grafana/dashboards/tessera.json:ro
    ports:
      - 127.0.0.1:3000:3000
    restart: unless-stopped

volumes:
  tessera-cache:
  tessera-prometheus:
