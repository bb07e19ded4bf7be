# 64 cards each of three generations:  muster simulate --cluster thirds-192.yaml --trace FILE
nodes:
  - count: 8
    devices:
      - {vendor: nvidia, model: NVIDIA A100-SXM4-40GB, arch: "8.0", memory: 40GiB, count: 8}
  - count: 8
    devices:
      - {vendor: nvidia, model: Tesla V100-SXM2-32GB, arch: "7.0", memory: 32GiB, count: 8}
  - count: 8
    devices:
      - {vendor: nvidia, model: Tesla T4, arch: "7.5", memory: 16GiB, count: 8}
