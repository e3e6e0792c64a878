# MODEL=/path/to/sdxl DEVICES=0,1 docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up
services:
  tessera:
    command: [--model, /model, --devices, "${DEVICES:-0}"]
    volumes:
      - ${MODEL:?set MODEL to a diffusers folder}:/model:ro
    # NCCL needs more shared memory than a container's default 64 MB.
    shm_size: 2gb
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
