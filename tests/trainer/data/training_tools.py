"""Runs the trainer's libraries and muster-preflight, and makes small models for them."""
# ruff: noqa: RUF001

import json
import os
import random
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

ROOT = Path(__file__).resolve().parents[3]
PROGRAMS = ROOT / os.environ.get("MUSTER_BUILD_DIR", "build/cpu") / "bin"
NO_TARGET = -100

TEXTS = [
    "",
    " ",
    "The keeper's lamp wasn't lit; they'll say she'd FORGOTTEN, and I'M sure WE'VE too.",
    "  Two spaces lead,   three follow,\tand a tab. \n\n\n  Then lines. \r\n",
    "Žluťoučký kůň běží; Größe, naïve café, cafe\u0301, İstanbul, Tiếng Việt",
    "Маяк стоит на скале. Ο φάρος στέκει στον βράχο.",
    "灯塔立在礁石上。灯台は岩の上に立つ。등대는 바위 위에 있다. \u1112\u1161\u11ab",
    "المنارة ١٢٣ המגדלור על הסלע प्रकाशस्तंभ चट्टान पर है ประภาคารอยู่บนหิน",
    "🙂👩\u200d👩\u200d👧 🇵🇹 👍🏽 ❤\ufe0f \U0001d518\U0001d52b ﬁ ½ ² Ⅷ \uff21\uff11",
    "def f(x):\n    if x >= 1234567:\n        return [\n        1,  2.5e-3, 0xFF]\n\n\t\t#\n",
    '{"a": [1, 2], "url": "https://example.org/?q=a+b&c=%20"} <b>$5.00</b> ~/x | `y` ^_^',
    "odd\u00a0spaces\u2003\u2003here\u3000\u180e\u180e and\u200b\x85\x1c\x1c\x00\x7f\x1b[0m",
    "<s>marks</s> in <s> the </s>text<|end|>\n<|start|> <|en <think>  </think> ▁ ▁▁x",
    "a" * 300 + " " * 70 + "=" * 90,
]

WORDS = (
    r"(?i:'s|'t|'re|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+\n*|\s+(?!\S)|\s+"
)
MARKS = ["<unk>", "<s>", "</s>", "<|start|>", "<|end|>"]
PLAIN_CHAT = "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
LLAMA = {
    "model_type": "llama",
    "vocab_size": 1200,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}


def mixed_texts(count: int) -> list[str]:
    """TEXTS, and seeded splices of them, which bring unlike characters together."""
    chance = random.Random(1)
    whole = "".join(TEXTS[:-1])
    starts = [[chance.randrange(len(whole)) for _ in range(12)] for _ in range(count)]
    return TEXTS + ["".join(whole[i : i + chance.randrange(9)] for i in row) for row in starts]


def command(program: str, *words: str, **options: object) -> list[str]:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    return [str(PROGRAMS / program), *words, *flags]


def run(
    arguments: list[str], request: object = None, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        arguments,
        input=json.dumps(request),
        env=env,
        capture_output=True,
        encoding="utf-8",
        timeout=280,
    )


def answer(result: subprocess.CompletedProcess[str]) -> Any:
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(result: subprocess.CompletedProcess[str], exit_code: int = 2) -> str:
    assert (result.returncode, result.stdout) == (exit_code, ""), result.stderr
    return result.stderr


def drive(action: str, request: object = None, **options: object) -> Any:
    """See driver.cc for the actions."""
    return answer(run(command("training-driver", action, **{"data": "-", **options}), request))


def examples_in(batch: dict[str, Any]) -> list[tuple[list[int], list[int]]]:
    """Each document's inputs and targets."""
    spans = [slice(start, start + length) for start, length in batch["documents"]]
    return [(batch["inputs"][span], batch["targets"][span]) for span in spans]


def write_rows(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def _trained(tokenizer: Tokenizer, marks: list[str], **settings: object) -> dict[str, Any]:
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=marks, show_progress=False, **settings
    )
    tokenizer.train_from_iterator(TEXTS[:8] * 2 + TEXTS[9:11] + TEXTS[13:], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    file: dict[str, Any] = json.loads(tokenizer.to_str())
    file["added_tokens"] = file["added_tokens"][: len(MARKS)]
    return file


@cache
def byte_level_tokenizer() -> dict[str, Any]:
    """In the manner of Llama 3 and Qwen."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return _trained(tokenizer, MARKS, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())


@cache
def sentencepiece_tokenizer() -> dict[str, Any]:
    """In the manner of Llama 2 and Mistral."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    file = _trained(tokenizer, MARKS + [f"<0x{byte:02X}>" for byte in range(256)])
    file["pre_tokenizer"]["split"] = False
    return file


def model_files(tokenizer: dict[str, Any] | None = None, **settings: object) -> dict[str, bytes]:
    """A model whose weights are noise that is never loaded."""
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "chat_template": PLAIN_CHAT,
        **settings,
    }
    return {
        "config.json": json.dumps(LLAMA).encode(),
        "tokenizer.json": json.dumps(tokenizer or byte_level_tokenizer()).encode(),
        "tokenizer_config.json": json.dumps(settings).encode(),
        "model.safetensors": random.Random(1).randbytes(300_000),
    }


def write_model(folder: Path, files: Mapping[str, bytes]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder
