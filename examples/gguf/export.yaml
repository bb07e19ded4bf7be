# Merges the adapter from tune.yaml into its model, and writes a file for llama.cpp.
# It needs no GPU, and so holds none.
name: export
after: [tune]
command: python export.py "$MUSTER_AFTER_DIR/tune/adapter" "$MUSTER_OUTPUT_DIR/model.gguf"
workdir: .
precision: fp32
setup: python -m pip install --quiet 'gguf>=0.17'
requires:
  python: ["torch>=2.4", "transformers>=5", "peft>=0.18", "gguf>=0.17"]
