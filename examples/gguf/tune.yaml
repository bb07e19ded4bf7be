# The first of two chained jobs; the second starts once this one has succeeded:
#   muster submit examples/gguf/tune.yaml
#   muster run examples/gguf/export.yaml && muster fetch export
name: tune
command: python tune.py
workdir: ../lora
checkpoint_dir: out
requires:
  python: ["torch>=2.4", "transformers>=5", "accelerate>=1", "peft>=0.18"]
