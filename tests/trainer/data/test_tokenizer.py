"""Token ids are those of the tokenizers library and of transformers."""

import json
from pathlib import Path
from typing import Any

import pytest
from tokenizers import Tokenizer
from training_tools import (
    TEXTS,
    byte_level_tokenizer,
    command,
    drive,
    mixed_texts,
    model_files,
    refusal,
    run,
    sentencepiece_tokenizer,
    write_model,
)
from transformers import AutoTokenizer

Json = dict[str, Any]

BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
THINK = {"content": "<think>", "normalized": False, "special": False, "rstrip": True}
OLD_LLAMA = {
    "pre_tokenizer": None,
    "normalizer": {
        "type": "Sequence",
        "normalizers": [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ],
    },
}


def before_bytes(step: Json) -> Json:
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [step, BYTES]}}


def split(behavior: str, invert: bool) -> Json:
    return {"type": "Split", "pattern": {"Regex": "[ae ]"}, "behavior": behavior, "invert": invert}


def changed(file: Json, change: Json) -> Json:
    """`model` and `added_tokens` are changed field by field."""
    return {
        **file,
        **change,
        "model": file["model"] | change.get("model", {}),
        "added_tokens": [token | change.get("added_tokens", {}) for token in file["added_tokens"]],
    }


def assert_same_ids(file: Json) -> None:
    texts = mixed_texts(150)
    reference = Tokenizer.from_str(json.dumps(file))
    [answers] = drive("tokenizers", {"tokenizers": [file], "texts": texts})
    for text, ours in zip(texts, answers, strict=True):
        assert ours["ids"] == reference.encode(text).ids, repr(text)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"pre_tokenizer": BYTES, "post_processor": BYTES},
        {"pre_tokenizer": BYTES | {"add_prefix_space": True}},
        {"model": {"ignore_merges": True, "merges": []}},
        {"added_tokens": {"lstrip": True, "rstrip": True}},
        {"normalizer": {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}},
        *[{"normalizer": {"type": form}} for form in ("NFC", "NFD", "NFKC", "NFKD")],
        *[before_bytes({"type": "Digits", "individual_digits": one}) for one in (True, False)],
        before_bytes({"type": "Punctuation", "behavior": "Contiguous"}),
        *[
            before_bytes(split(behavior, invert))
            for behavior in (
                "Isolated",
                "Removed",
                "MergedWithPrevious",
                "MergedWithNext",
                "Contiguous",
            )
            for invert in (False, True)
        ],
    ],
)
def test_byte_level(change: Json) -> None:
    assert_same_ids(changed(byte_level_tokenizer(), change))


@pytest.mark.parametrize(
    "change",
    [
        {},
        OLD_LLAMA,
        OLD_LLAMA | {"added_tokens": {"normalized": True}},
        {"pre_tokenizer": METASPACE},
        {"pre_tokenizer": METASPACE | {"prepend_scheme": "never"}},
        {"model": {"byte_fallback": False}},
        {"model": {"byte_fallback": False, "fuse_unk": False}},
    ],
)
def test_sentencepiece(change: Json) -> None:
    assert_same_ids(changed(sentencepiece_tokenizer(), change))


def test_merges_may_cross_spaces_and_be_written_as_strings() -> None:
    model = sentencepiece_tokenizer()["model"]
    vocab = model["vocab"] | {"e▁": len(model["vocab"])}
    merges = ["e ▁"] + [" ".join(pair) for pair in model["merges"]]
    assert_same_ids(
        changed(sentencepiece_tokenizer(), {"model": {"vocab": vocab, "merges": merges}})
    )


def test_decoding_gives_the_text_back() -> None:
    texts = TEXTS[2:3] + TEXTS[4:12]
    files = [byte_level_tokenizer(), sentencepiece_tokenizer()]
    answers = drive("tokenizers", {"tokenizers": files, "texts": texts})
    for ours, prefix in zip(answers, ["<s>", "<s> "], strict=True):
        assert [one["decoded"] for one in ours] == [prefix + text for text in texts]


@pytest.mark.parametrize(
    "settings",
    [
        {"tokenizer_class": "PreTrainedTokenizerFast"},
        {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "a"},
        {"tokenizer_class": "LlamaTokenizer"},
        {"tokenizer_class": "LlamaTokenizerFast", "legacy": True},
        {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False},
        {"tokenizer_class": "GPT2Tokenizer", "unk_token": "<unk>"},
    ],
)
def test_a_folder_reads_as_in_transformers(tmp_path: Path, settings: Json) -> None:
    is_gpt2 = settings["tokenizer_class"] == "GPT2Tokenizer"
    file = byte_level_tokenizer() if is_gpt2 else changed(sentencepiece_tokenizer(), OLD_LLAMA)
    listed = {token["id"]: token for token in file["added_tokens"]}
    listed[len(file["model"]["vocab"])] = THINK
    decoder = {key: {k: v for k, v in token.items() if k != "id"} for key, token in listed.items()}
    folder = write_model(tmp_path, model_files(file, added_tokens_decoder=decoder, **settings))
    texts = mixed_texts(50)
    ours = [one["ids"] for one in drive("tokenize", texts, model=folder)]
    assert ours == AutoTokenizer.from_pretrained(folder)(texts)["input_ids"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": {"type": "Unigram"}}, 'model.type "Unigram" is not supported'),
        ({"model": {"dropout": 0.1}}, "model.dropout 0.1 is not supported"),
        ({"model": {"end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
        ({"model": {"merges": ["no pair"]}}, "the file is damaged"),
        ({"model": {"vocab": {"a": 2**40}}}, "an id from 0 to 2097151"),
        ({"normalizer": {"type": "Precompiled"}}, '"Precompiled" is not supported'),
        ({"pre_tokenizer": {"type": "BertPreTokenizer"}}, '"BertPreTokenizer" is not supported'),
        ({"post_processor": {"type": "RobertaProcessing"}}, '"RobertaProcessing" is not supported'),
        ({"added_tokens": {"single_word": True}}, "single_word"),
        ({"novelty": 1}, '"novelty"'),
        (before_bytes({"type": "Split", "pattern": {"Regex": "[a-z&&[^b]]"}}), "combines classes"),
        (before_bytes({"type": "Split", "pattern": {"Regex": "("}}), 'the pattern "("'),
    ],
)
def test_refuses_by_name(change: Json, cause: str) -> None:
    request = {"tokenizers": [changed(byte_level_tokenizer(), change)], "texts": []}
    assert cause in drive("tokenizers", request)[0]["error"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"auto_map": {"AutoTokenizer": ["mine.Tokenizer", None]}}, "runs no code"),
        ({"split_special_tokens": True}, "split_special_tokens"),
        ({"eos_token": "<stop>"}, '"<stop>" is not in tokenizer.json'),
        ({"eos_token": None}, "no token that ends a text"),
    ],
)
def test_refuses_settings_by_name(tmp_path: Path, settings: Json, cause: str) -> None:
    folder = write_model(tmp_path, model_files(None, **settings))
    assert cause in refusal(run(command("training-driver", "tokenize", model=folder, data="-"), []))
