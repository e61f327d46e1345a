# This file serves ./model_repository, or the folder in MODEL_REPOSITORY, after `generate`.
#   docker compose up              serves a CPU repository
#   docker compose up triton-gpu   serves a GPU repository
# Each generated repository also has a Compose file of its own, which is sized for its pipelines.
# A repository that has a Dockerfile needs that Compose file, because it builds the image.
x-triton: &triton
  image: nvcr.io/nvidia/tritonserver:26.06-py3
  entrypoint: [/opt/nvidia/nvidia_entrypoint.sh, python3, /triton_watchdog.py]
  restart: unless-stopped
  command: [tritonserver, --model-repository=/models, --http-max-input-size=200000000]
  volumes:
    - &models
      type: bind
      source: ${MODEL_REPOSITORY:-./model_repository}
      target: /models
      read_only: true
      # Otherwise Docker would create an empty folder that only root can write to.
      bind: {create_host_path: false}
    - &watchdog ./model_repo_templates/triton_watchdog.py:/triton_watchdog.py:ro
  ports:
    - 127.0.0.1:8000:8000
    - 127.0.0.1:8001:8001
    - 127.0.0.1:8002:8002
  shm_size: 2gb
  environment: {MALLOC_MMAP_MAX_: "0", MALLOC_TRIM_THRESHOLD_: "268435456"}
  healthcheck: &healthcheck
    # This checks /v2/models/NAME/ready for each pipeline in the folder, and the models it calls.
    test: [CMD, python3, /triton_watchdog.py, --all-ready, "http://localhost:8000", /models]
    interval: 10s
    timeout: 5s
    start_period: 120s

services:
  triton: *triton
  triton-gpu:
    <<: *triton
    profiles: [gpu]
    command:
      - tritonserver
      - --model-repository=/models
      - --http-max-input-size=200000000
      - --cuda-memory-pool-byte-size=0:536870912
    volumes: [*models, *watchdog, "tensorrt-cache:/var/cache/tensorrt"]
    healthcheck:
      <<: *healthcheck
      # This allows for building one TensorRT engine.
      start_period: 1920s
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

volumes:
  tensorrt-cache: {}
