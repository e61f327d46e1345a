# Written by preproc-gen. sha256:6d4d63aaa193f108b8a021687e2c1f9b8eb07b4c5e0fc53d07fd03c71ca60452
name: preproc-gen
services:
  triton:
    image: nvcr.io/nvidia/tritonserver:26.06-py3
    command:
    - tritonserver
    - --model-repository=/models
    volumes:
    - .:/models:ro
    ports:
    - 127.0.0.1:8000:8000
    - 127.0.0.1:8001:8001
    - 127.0.0.1:8002:8002
    shm_size: 2gb
    healthcheck:
      test:
      - CMD
      - curl
      - --fail
      - --silent
      - http://localhost:8000/v2/health/ready
      interval: 10s
      timeout: 5s
      start_period: 120s
