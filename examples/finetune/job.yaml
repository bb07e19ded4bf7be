# Teaches a small chat model about a library that does not exist, with LoRA:
#   muster run examples/finetune/job.yaml && muster fetch finetune
# Point `data` at your own conversations. docs/reference/job-file.md lists every option.
name: finetune
trainer:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  data: library.jsonl
  sequence_length: 128
  epochs: 8
  batch_size: 4
  learning_rate: 1e-3
