# Serves ./model_repository, or the folder in MODEL_REPOSITORY, after `preproc-gen generate`.
#   docker compose up              a CPU repository
#   docker compose up triton-gpu   a GPU repository
# Each generated repository has a compose file of its own, tuned to its contents. One with
# --engine python needs that file, which builds its image.
x-triton: &triton
  image: nvcr.io/nvidia/tritonserver:26.06-py3
  entrypoint: [/opt/nvidia/nvidia_entrypoint.sh, python3, /triton_watchdog.py]
  restart: unless-stopped
  command: [tritonserver, --model-repository=/models, --http-max-input-size=200000000]
  volumes:
    - type: bind
      source: ${MODEL_REPOSITORY:-./model_repository}
      target: /models
      read_only: true
      # Otherwise Docker would make an empty folder that only root can write to.
      bind: {create_host_path: false}
    - ./model_repo_templates/triton_watchdog.py:/triton_watchdog.py:ro
  ports:
    - 127.0.0.1:8000:8000
    - 127.0.0.1:8001:8001
    - 127.0.0.1:8002:8002
  shm_size: 2gb
  environment: {MALLOC_MMAP_MAX_: "0", MALLOC_TRIM_THRESHOLD_: "268435456"}
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://localhost:8000/v2/health/ready"]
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
      - --cuda-memory-pool-byte-size=0:268435456
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
