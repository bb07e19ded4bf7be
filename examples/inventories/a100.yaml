# A simulated node whose cards run bf16 natively:  muster up --inventory a100.yaml
cpus: 32
memory: 256GiB
driver: "550.54.15"
devices:
  - vendor: nvidia
    model: NVIDIA A100-SXM4-40GB
    arch: "8.0"
    memory: 40GiB
    count: 2
