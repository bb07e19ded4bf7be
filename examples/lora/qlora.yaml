# The same over a base model in 4 bits:
#   muster run examples/lora/qlora.yaml
name: qlora
command: python tune.py --four-bit
workdir: .
checkpoint_dir: out
# Once on each node. --no-deps keeps the node's torch, which was built for its GPUs.
setup: python -m pip install --quiet --no-deps bitsandbytes
# Checked after the setup. Each line with a `vendor` binds only that vendor's nodes.
requires:
  cuda: ">=11.8"
  rocm: ">=6.3"
  python:
    - torch>=2.4
    - transformers>=5
    - accelerate>=1
    - peft>=0.18
    - bitsandbytes>=0.46.1; vendor == 'nvidia'
    - bitsandbytes>=0.48.3; vendor == 'amd'
    - bitsandbytes>=0.49; vendor == 'intel' or vendor == 'cpu'
