# docker compose -f deploy/compose.yaml up --build
#
# Serves the built-in model on two CPU workers. Add compose.gpu.yaml for GPUs and your own model.
# The server is given no keys, so its ports are published on loopback only.
name: tessera

services:
  tessera:
    image: tessera
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: [--device, cpu, --parallel, cfg=2]
    environment:
      TESSERA_ALLOW_UNAUTHENTICATED: "true"
    # As long as the server may drain.
    stop_grace_period: 10m
    ports:
      - 127.0.0.1:50051:50051
      - 127.0.0.1:8000:8000
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
    ports:
      - 127.0.0.1:9090:9090
    restart: unless-stopped
