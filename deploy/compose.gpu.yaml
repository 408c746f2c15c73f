# Adds the machine's GPUs to compose.yaml. It needs NVIDIA's Container Toolkit.
services:
  server:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
