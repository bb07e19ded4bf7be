"""The same checks on published models, which are downloaded into the user's cache."""

import sysconfig
from pathlib import Path

import pytest
from safetensors import safe_open
from training_tools import (
    NO_TARGET,
    answer,
    command,
    drive,
    examples_in,
    mixed_texts,
    run,
    write_rows,
)
from transformers import AutoTokenizer

pytestmark = pytest.mark.slow

GPT2 = "distilbert/distilgpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(params=[GPT2, SMOL])
def model(request: pytest.FixtureRequest) -> str:
    name: str = request.param
    check = run(command("muster-preflight", model=name, data=__file__))
    if "the hub has no such model" in check.stderr or not answer(check)["model_config"]:
        pytest.skip(f"{name} cannot be had here")
    return name


def test_the_ids_are_those_of_transformers(model: str) -> None:
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("c*.py"))
    texts = mixed_texts(3000) + [path.read_text(encoding="utf-8") for path in sources]
    want = AutoTokenizer.from_pretrained(model)(texts)["input_ids"]
    for text, ours, ids in zip(texts, drive("tokenize", texts, model=model), want, strict=True):
        assert ours["ids"] == ids, repr(text[:200])


def test_the_weights_have_the_size_that_the_configuration_gives(model: str) -> None:
    [path] = drive("fetch", model=model)["weights"]
    [config] = drive("configs", [Path(path).with_name("config.json").read_text()])
    with safe_open(path, "pt") as file:
        names = [name for name in file.offset_keys() if not name.endswith(".attn.bias")]
        assert sum(file.get_tensor(name).numel() for name in names) == config["parameters"]


@pytest.mark.parametrize("model", [SMOL], indirect=True)
def test_a_chat_is_in_the_models_own_format(model: str, tmp_path: Path) -> None:
    messages = [
        {"role": "user", "content": "Is it lit?"},
        {"role": "assistant", "content": "Since 18:05 🙂"},
        {"role": "user", "content": "Why?"},
        {"role": "assistant", "content": "Fog."},
    ]
    data = write_rows(tmp_path / "chat.jsonl", [{"messages": messages}])
    [(inputs, targets)] = examples_in(drive("data", model=model, data=data)["training"][0])
    tokenizer = AutoTokenizer.from_pretrained(model)
    assert inputs == tokenizer.apply_chat_template(messages)["input_ids"][:-1]
    learnt = tokenizer.decode([target for target in targets if target != NO_TARGET])
    assert learnt == "Since 18:05 🙂<|im_end|>Fog.<|im_end|>"
