# build/repository/compose.py fills in the empty fields, and drops `deploy` for a CPU repository.
# Without a name, Compose would use the folder's, and it fails on one that has no Latin letters.
name: preproc-gen
services:
  triton:
    image:
    entrypoint:
    command:
    restart: unless-stopped
    volumes:
      - .:/models:ro
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:8001:8001
      - 127.0.0.1:8002:8002
    shm_size:
    healthcheck:
      test:
      interval: 10s
      timeout: 5s
      start_period:
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
