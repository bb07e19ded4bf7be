"""Writes a fine-tuned SmolLM2 model as an 8-bit GGUF file.

Usage: export.py FOLDER OUTPUT_FILE

The folder holds a whole model, or a LoRA adapter, which is merged into its model first.
For other families of models, run llama.cpp's convert_hf_to_gguf.py on the merged model.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

ARCHITECTURE = gguf.MODEL_ARCH.LLAMA
QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


def add_shape(writer: Any, config: Any) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])


def add_tokenizer(writer: Any, tokenizer: Any) -> None:
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    ids = range(len(tokenizer))
    special = tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(ids))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in ids]
    )
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def add_weights(writer: Any, model: Any) -> None:
    names = gguf.get_tensor_name_map(ARCHITECTURE, model.config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Rotary embeddings pair a head's two halves in transformers, and neighbours in GGUF.
            halves = weight.unflatten(0, (-1, 2, model.config.head_dim // 2))
            weight = halves.transpose(1, 2).flatten(0, 2)
        values = weight.detach().numpy()
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if values.ndim == 1:
            writer.add_tensor(gguf_name, values)
        else:
            writer.add_tensor(
                gguf_name, gguf.quantize(values, QUANTIZATION), raw_dtype=QUANTIZATION
            )


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    folder, output = sys.argv[1:]
    if Path(folder, "config.json").exists():
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    else:
        adapted = AutoPeftModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        model = adapted.merge_and_unload()
    tokenizer = AutoTokenizer.from_pretrained(model.name_or_path)
    if model.config.model_type != "llama" or len(tokenizer) != 49152:
        sys.exit(f"{model.name_or_path} is not a SmolLM2 model\n\n{__doc__}")

    writer = gguf.GGUFWriter(output, gguf.MODEL_ARCH_NAMES[ARCHITECTURE])
    add_shape(writer, model.config)
    add_tokenizer(writer, tokenizer)
    add_weights(writer, model)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    print(f"wrote {len(gguf.GGUFReader(output).tensors)} tensors to {output}")


if __name__ == "__main__":
    main()
