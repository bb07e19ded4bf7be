"""Small random models of each supported family, as transformers saves them."""

import functools
import json
import random

import tokenizers
import torch
import transformers
from trainer_ranks import SAMPLE

VOCABULARY = 331
END = "<|end|>"
LLAMA = {
    "hidden_size": 40,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
GPT2 = {"n_embd": 48, "n_layer": 2, "n_head": 3, "n_positions": 128}
NO_DROPOUT = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
SHORTER = {"factor": 4.0, "original_max_position_embeddings": 32, "rope_theta": 500.0}

FAMILIES = {
    "gpt2": ("gpt2", {**GPT2, **NO_DROPOUT, "scale_attn_by_inverse_layer_idx": True}),
    "gpt2-dropout": ("gpt2", GPT2),
    "llama": ("llama", {**LLAMA, "tie_word_embeddings": True, "pad_token_id": 0}),
    "llama3": (
        "llama",
        {
            **LLAMA,
            "attention_bias": True,
            "mlp_bias": True,
            "hidden_act": "gelu",
            "rope_parameters": {
                "rope_type": "llama3",
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                **SHORTER,
            },
        },
    ),
    "mistral": (
        "mistral",
        {
            **LLAMA,
            "sliding_window": 7,
            "num_key_value_heads": 1,
            "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4},
        },
    ),
    "qwen2": (
        "qwen2",
        {
            **LLAMA,
            "use_sliding_window": True,
            "sliding_window": 20,
            "max_window_layers": 1,
            "rope_parameters": {"rope_type": "yarn", **SHORTER},
        },
    ),
    "qwen3": ("qwen3", {**LLAMA, "head_dim": 80, "tie_word_embeddings": True}),
}


@functools.cache
def tokenizer():
    bytewise = tokenizers.pre_tokenizers.ByteLevel
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.pre_tokenizer = bytewise(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY - 5, initial_alphabet=bytewise.alphabet(), special_tokens=[END]
    )
    core.train_from_iterator([SAMPLE.read_text()], trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END)


def save_model(family, folder, dtype=torch.float32, **changes):
    model_type, settings = FAMILIES[family]
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.AutoConfig.for_model(model_type, **{**tokens, **settings, **changes})
    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(config)
    # Fresh biases and norms are all alike, and fresh attention is flat: mistakes would not show.
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder, max_shard_size="60KB" if family == "llama3" else "9GB")
    tokenizer().save_pretrained(folder)
    return folder


def save_examples(path):
    """Their lengths vary from a few tokens to nearly a row."""
    words = SAMPLE.read_text().split()
    choice = random.Random(1)
    with path.open("w") as file:
        for _ in range(150):
            start = choice.randrange(len(words) - 30)
            middle = start + choice.randint(1, 4)
            end = middle + choice.choice([1, 2, 5, 14])
            prompt, completion = " ".join(words[start:middle]), " ".join(words[middle:end])
            print(json.dumps({"prompt": prompt, "completion": " " + completion}), file=file)
    return path
