"""Configurations mean what they mean to transformers, or are refused by name."""

from copy import deepcopy
from typing import Any

import pytest
import torch
from training_tools import LLAMA, drive
from transformers import AutoConfig, AutoModelForCausalLM

GPT2 = {"model_type": "gpt2", "vocab_size": 99, "n_embd": 24, "n_layer": 3, "n_head": 2}
LONG = {**LLAMA, "head_dim": 64, "max_position_embeddings": 32768}
ORIGINAL = {"original_max_position_embeddings": 4096}
SLIDING = {"use_sliding_window": True, "sliding_window": 9}
LAYER_TYPES = ["sliding_attention", "full_attention", "sliding_attention"]


def reference(config: dict[str, Any]) -> Any:
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(**deepcopy(config)))


@pytest.mark.parametrize(
    "config",
    [
        GPT2,
        {**GPT2, "n_inner": 40, "tie_word_embeddings": False, "scale_attn_weights": False},
        {**GPT2, "scale_attn_by_inverse_layer_idx": True},
        LLAMA,
        {**LLAMA, "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
        {**LLAMA, "num_key_value_heads": None, "head_dim": 16, "sliding_window": 5},
        {**LLAMA, "model_type": "mistral"},
        {**LLAMA, "model_type": "mistral", "sliding_window": None},
        {**LLAMA, "model_type": "qwen2", "sliding_window": 9, "max_window_layers": 1},
        {**LLAMA, "model_type": "qwen2", **SLIDING, "max_window_layers": 1},
        {**LLAMA, "model_type": "qwen3", "attention_bias": True},
        {**LLAMA, "model_type": "qwen3", **SLIDING, "layer_types": LAYER_TYPES},
    ],
)
def test_the_shape_is_that_of_transformers(config: dict[str, Any]) -> None:
    model = reference(config)
    if config["model_type"] == "gpt2":
        layers = [block.attn for block in model.transformer.h]
    else:
        layers = [block.self_attn for block in model.model.layers]
    owners = [model.config if config["model_type"] == "mistral" else layer for layer in layers]
    for ours in drive("configs", [config, model.config.to_json_string()]):
        assert ours["parameters"] == model.num_parameters()
        assert ours["attention_scales"] == pytest.approx([layer.scaling for layer in layers])
        assert ours["windows"] == [getattr(one, "sliding_window", 0) or 0 for one in owners]
        assert ours["overflows_in_fp16"] == (config["model_type"] == "qwen2")


@pytest.mark.parametrize(
    ("scaling", "positions"),
    [
        (None, 32768),
        ({"type": "linear", "factor": 4.0}, 32768),
        ({"type": "dynamic", "factor": 2.0}, 32768),
        (
            {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
            | ORIGINAL,
            32768,
        ),
        ({"type": "yarn", "factor": 4.0}, 131072),
        ({"type": "yarn", "factor": 8.0, "beta_fast": 16, "truncate": False} | ORIGINAL, 32768),
        ({"type": "yarn", "factor": 8.0, "mscale": 0.7, "mscale_all_dim": 1.0} | ORIGINAL, 32768),
        (
            {"type": "longrope", "short_factor": [1.5] * 32, "long_factor": [9.0] * 32} | ORIGINAL,
            4096,
        ),
    ],
)
def test_rope_is_that_of_transformers_in_both_spellings(scaling: Any, positions: int) -> None:
    old = {**LONG, "rope_theta": 500000.0, "rope_scaling": scaling}
    model = reference(old)
    new = model.config.to_json_string()
    assert "rope_parameters" in new
    for ours in drive("configs", [old, new]):
        frequencies = torch.tensor(ours["inverse_frequencies"])
        torch.testing.assert_close(frequencies, model.model.rotary_emb.inv_freq, rtol=1e-6, atol=0)
        assert ours["rope_scale"] == pytest.approx(model.model.rotary_emb.attention_scaling)
        assert ours["max_positions"] == positions


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "gemma2"}, 'model_type "gemma2" is not supported'),
        ({"model_type": None}, "model_type is missing"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"auto_map": {"AutoModelForCausalLM": "mine.Model"}}, "runs no code"),
        ({"num_local_experts": 8}, "num_local_experts 8 is not supported"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"hidden_act": "mish"}, 'hidden_act "mish" is not supported'),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_scaling": {"type": "su"}}, 'rope_scaling.type "su" is not supported'),
        ({"rope_scaling": {"type": "linear"}}, "rope_scaling.factor is missing"),
        ({"rope_parameters": {"mrope_section": [1]}}, '"mrope_section"'),
        ({"layer_types": LAYER_TYPES}, "layer_types"),
        ({"num_key_value_heads": 3}, "must be a multiple of num_key_value_heads"),
        ({"head_dim": 7}, "head_dim must be even"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers must be a whole number from 1 to 512"),
        ({"hidden_size": "32"}, "hidden_size must be a whole number"),
        ({**GPT2, "add_cross_attention": True}, "add_cross_attention"),
    ],
)
def test_refuses_by_name(change: dict[str, Any], cause: str) -> None:
    assert cause in drive("configs", [{**LLAMA, **change}])[0]["error"]


def test_refuses_what_is_no_configuration() -> None:
    cases = {
        "": "not valid JSON",
        "[]": "must be a JSON object",
        "[" * 1000: "nests deeper than 64",
        " " * (2**20 + 1): "larger than 1 MiB",
    }
    for ours, cause in zip(drive("configs", list(cases)), cases.values(), strict=True):
        assert cause in ours["error"]
