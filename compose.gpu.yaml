# docker compose -f compose.yaml -f compose.gpu.yaml up --detach --build
# It needs the NVIDIA Container Toolkit. GPU is the number that nvidia-smi gives the card.
x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, device_ids: ["${GPU:-0}"], capabilities: [gpu]}]

services:
  indexer: *gpu
  featurizer: *gpu
  trainer: *gpu
  ranker: *gpu
