# Trains a small text-to-image diffusion transformer by flow matching, in plain PyTorch:
#   muster run examples/flow/job.yaml
name: flow
command: python flow.py
workdir: .
# Strict: the job waits for cards with native bf16, and never falls back to fp16 on a T4.
# On a CPU without bf16, add `--precision fp32`.
precision: bf16
requires:
  python: ["torch>=2.4", "transformers>=5"]
