# Teaches a small encoder to route support tickets, with Hugging Face Trainer:
#   muster run examples/classifier/job.yaml
name: classifier
command: python classify.py
workdir: .
precision: auto
checkpoint_dir: out
requires:
  python: ["torch>=2.4", "transformers>=5", "accelerate>=1"]
