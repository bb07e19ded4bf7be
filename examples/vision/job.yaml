# Fine-tunes a vision transformer to tell shapes apart, with Lightning:
#   muster run examples/vision/job.yaml
name: vision
command: python shapes.py
workdir: .
checkpoint_dir: out
requires:
  python: ["torch>=2.4", "transformers>=5", "lightning>=2.4"]
