# MODEL=ORG/NAME DEVICES=0,1 docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up
#
# MODEL is a name in the Hugging Face cache, or a folder or file in the folder that MODELS names.
# Several are a list, as in MODEL=xl=sdxl,klein=ORG/NAME, and MODEL_DIR is a folder of more in MODELS.
services:
  tessera:
    image: tessera:cuda
    build:
      target: cuda
    command:
      - --devices=${DEVICES:-0}
    working_dir: /models
    environment:
      HF_HUB_CACHE: /models
      TESSERA_MODEL: ${MODEL:?set MODEL to ORG/NAME, or to a path within MODELS}
      # The server takes an empty one as unset.
      TESSERA_MODEL_DIR: ${MODEL_DIR:-}
      TESSERA_MODEL_CACHE: ${MODEL_CACHE:-}
      TESSERA_ELASTIC: ${ELASTIC:-}
    volumes:
      - ${MODELS:-~/.cache/huggingface/hub}:/models:ro
    # NCCL needs more shared memory than a container's default 64 MB.
    shm_size: 2gb
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
