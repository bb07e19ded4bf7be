# Trains a small GPT from scratch on a text file, on two CPU ranks:
#   muster run examples/tiny/job.yaml
# Point `data` at your own text. docs/trainer.md lists every option.
name: tiny
resources:
  procs: 2  # For GPUs, replace this with `gpus: 1` or more.
trainer:
  model: tiny
  data: sample.txt
  checkpoint_every: 1m
