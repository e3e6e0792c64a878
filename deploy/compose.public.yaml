# TESSERA_API_KEY=KEY docker compose -f deploy/compose.yaml -f deploy/compose.public.yaml up
#
# Opens the server to the network, for callers who have the key. Prometheus and Grafana stay on
# loopback. Needs Compose 2.24.4 or later.
services:
  tessera:
    environment:
      TESSERA_ALLOW_UNAUTHENTICATED: "false"
      TESSERA_API_KEYS_FILE: /run/secrets/api-key
    secrets: [api-key]
    ports: !override
      - 50051:50051
      - 8000:8000

  prometheus:
    secrets: [api-key]
    volumes:
      - ./compose/prometheus.public.yaml:/etc/prometheus/prometheus.yml:ro

secrets:
  # Not from a file, which would keep an owner and a mode that the containers' users cannot read.
  api-key:
    environment: TESSERA_API_KEY
