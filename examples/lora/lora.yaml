# Trains a LoRA adapter for a small chat model, with PEFT:
#   muster run examples/lora/lora.yaml
name: lora
command: python tune.py
workdir: .
checkpoint_dir: out
requires:
  python: ["torch>=2.4", "transformers>=5", "accelerate>=1", "peft>=0.18"]
