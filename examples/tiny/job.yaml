# Trains a small GPT from scratch on a text file:
#   muster run examples/tiny/job.yaml
# Point `data` at your own text. docs/reference/job-file.md lists every option.
name: tiny
trainer:
  model: tiny
  data: sample.txt
  checkpoint_every: 1m
