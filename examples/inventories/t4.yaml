# A simulated node whose cards would only emulate bf16:  muster up --inventory t4.yaml
cpus: 16
memory: 64GiB
driver: "550.54.15"
devices:
  - vendor: nvidia
    model: Tesla T4
    arch: "7.5"
    memory: 16GiB
    count: 2
