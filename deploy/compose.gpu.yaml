# MODEL=ORG/NAME DEVICES=0,1 docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up
#
# MODEL is a name in the Hugging Face cache, or a folder or file in the folder that MODELS names.
services:
  tessera:
    image: tessera:cuda
    build:
      target: cuda
    command:
      - --model=${MODEL:?set MODEL to ORG/NAME, or to a path within MODELS}
      - --devices=${DEVICES:-0}
    working_dir: /models
    environment:
      HF_HUB_CACHE: /models
    volumes:
      - ${MODELS:-~/.cache/huggingface/hub}:/models:ro
    # NCCL needs more shared memory than a container's default 64 MB.
    shm_size: 2gb
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
