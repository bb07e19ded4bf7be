# For simulated GPUs, whose ranks compute on the CPU.
resources:
  gpus: 2
trainer:
  data: ../tiny/sample.txt
  layers: 1
  width: 32
  heads: 2
  sequence_length: 32
  batch_size: 8
  learning_rate: 0.01
  steps: 120
