"""Files become rows of tokens. Most tests use `tiny`, whose tokens can be read as bytes."""

import csv
import gzip
import io
import json
import os
import random
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

import pytest
from tokenizers import Tokenizer
from training_tools import (
    NO_TARGET,
    TEXTS,
    byte_level_tokenizer,
    command,
    drive,
    examples_in,
    model_files,
    refusal,
    run,
    sentencepiece_tokenizer,
    write_model,
    write_rows,
)

PAIRS = [
    {"prompt": "One, two; ", "completion": 'say "three"'},
    {"prompt": "Größe\n\n灯塔", "completion": "🙂"},
    {"prompt": "", "completion": " alone"},
]
JSON_LINES = "".join(json.dumps(pair, ensure_ascii=False) + "\n" for pair in PAIRS)


def as_csv(**dialect: Any) -> str:
    text = io.StringIO()
    rows = [["prompt", "completion"], *[pair.values() for pair in PAIRS]]
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def numbered(folder: Path, count: int) -> Path:
    chance = random.Random(1)
    rows = [{"text": f"{i} " + "x" * chance.randrange(50)} for i in range(count)]
    return write_rows(folder / "rows.jsonl", rows)


def numbers_in(batch: dict[str, Any]) -> list[int]:
    return [int(bytes(inputs).split()[0]) for inputs, _ in examples_in(batch)]


def test_only_the_completion_and_the_end_are_targets(tmp_path: Path) -> None:
    data = write_rows(tmp_path / "a.jsonl", [{"prompt": "ab", "completion": "cd"}])
    [batch] = drive("data", data=data)["training"]
    assert examples_in(batch) == [(list(b"abcd"), [NO_TARGET, *b"cd\n"])]
    assert batch["counts"] == [batch["token_count"], batch["target_count"]] == [4, 3]


@pytest.mark.parametrize("kind", [byte_level_tokenizer, sentencepiece_tokenizer])
def test_a_prompt_has_the_tokens_that_it_has_alone(tmp_path: Path, kind: Any) -> None:
    model = write_model(tmp_path, model_files(kind()))
    data = write_rows(tmp_path / "a.jsonl", [{"prompt": "The keeper", "completion": "'s lamp"}])
    [(inputs, targets)] = examples_in(drive("data", model=model, data=data)["training"][0])
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    prompt = tokenizer.encode("The keeper").ids
    assert inputs[: len(prompt)] == prompt
    assert targets.count(NO_TARGET) == len(prompt) - 1
    spelled = "".join(map(tokenizer.id_to_token, targets[len(prompt) - 1 :]))
    assert spelled in ("'sĠlamp</s>", "'s▁lamp</s>")


@pytest.mark.parametrize("packing", [True, False])
def test_the_layout_keeps_examples_apart(tmp_path: Path, packing: bool) -> None:
    [batch] = drive("data", data=numbered(tmp_path, 300), packing=packing, validation_split=0)[
        "training"
    ]
    assert sorted(numbers_in(batch)) == list(range(300))
    padding = set(range(batch["rows"] * batch["length"]))
    for start, length in batch["documents"]:
        end = start + length
        assert start // batch["length"] == (end - 1) // batch["length"]
        assert batch["positions"][start:end] == list(range(length))
        assert batch["targets"][start:end] == [*batch["inputs"][start + 1 : end], ord("\n")]
        padding -= set(range(start, end))
    assert {batch["targets"][i] for i in padding} == {NO_TARGET}
    assert batch["token_count"] + len(padding) == len(batch["inputs"])
    if packing:
        assert len(padding) < 0.02 * len(batch["inputs"])
    else:
        assert batch["rows"] == 300
        assert batch["length"] == max(length for _, length in batch["documents"])


def test_the_order_depends_only_on_the_seed_and_the_rows_numbers(tmp_path: Path) -> None:
    options = {"data": numbered(tmp_path, 100), "packing": False, "validation_split": 0}
    runs = [[0, 200], [130, 70], [0, 67], [67, 63], [5, 0]]
    whole, last, first, middle, idle = drive("data", {"rows": runs}, **options)["training"]
    order = numbers_in(whole)
    assert order == numbers_in(first) + numbers_in(middle) + numbers_in(last)
    assert sorted(order[:100]) == sorted(order[100:]) == list(range(100))
    assert order[:100] not in (order[100:], list(range(100)))
    assert order[:100] == numbers_in(drive("data", {"threads": 1}, **options)["training"][0])
    assert order[:100] != numbers_in(drive("data", seed=2, **options)["training"][0])
    assert (idle["rows"], idle["targets"], idle["counts"]) == (1, [NO_TARGET], [0, 0])


@pytest.mark.parametrize(("count", "held"), [(1, 0), (2, 1), (400, 40)])
def test_validation_examples_are_spread_and_never_trained_on(
    tmp_path: Path, count: int, held: int
) -> None:
    data = drive("data", data=numbered(tmp_path, count), validation_split=0.1)
    validation = numbers_in(data["validation"]) if data["validation"]["token_count"] else []
    assert sorted(number // 10 for number in validation) == list(range(held))
    assert sorted(validation + numbers_in(data["training"][0])) == list(range(count))


def test_a_long_text_is_spread_over_rows(tmp_path: Path) -> None:
    data = write_rows(tmp_path / "a.jsonl", [{"text": "abcdefghij"}, {"text": " "}])
    ours = drive("data", data=data, sequence_length=4)
    targets = sorted(bytes(targets) for _, targets in examples_in(ours["training"][0]))
    assert targets == [b"bcde", b"fghi", b"j\n"]
    assert ours["notes"] == [f"{data}: 1 row (line 2) is skipped for having no text"]


def test_tells_of_examples_that_do_not_fit(tmp_path: Path) -> None:
    rows = [{"prompt": "a" * n, "completion": "bc"} for n in (2, 3, 4, 5)]
    ours = drive(
        "data", data=write_rows(tmp_path / "a.jsonl", rows), sequence_length=4, validation_split=0
    )
    assert ours["training"][0]["target_count"] == 3 + 2 + 1
    assert "2 rows (from line 2) are cut short to fit sequence_length (4)" in ours["notes"][0]
    assert "1 row (line 4) is left out" in ours["notes"][1]


def test_plain_text_is_a_ring_with_its_end_held_out(tmp_path: Path) -> None:
    text = bytes(range(33, 123))
    (tmp_path / "a.txt").write_bytes(text)
    options = {"data": tmp_path / "a.txt", "sequence_length": 8, "validation_split": 0.2}
    ours = drive("data", {"rows": [[0, 9], [9, 9]]}, **options)
    assert ours["rows_per_epoch"] == 9
    for epoch in ours["training"]:
        assert Counter(epoch["inputs"]) == Counter(text[:72])
        assert all(bytes(x[:1] + y) in text[:72] * 2 for x, y in examples_in(epoch))
    assert [bytes(y) for _, y in examples_in(ours["validation"])] == [
        text[73:81],
        text[81:89],
        text[89:],
    ]


@pytest.mark.parametrize("kind", [byte_level_tokenizer, sentencepiece_tokenizer])
def test_a_text_read_in_passages_has_the_tokens_of_the_whole(tmp_path: Path, kind: Any) -> None:
    model = write_model(tmp_path, model_files(kind()))
    text = "\n".join(TEXTS[4:11] + TEXTS[2:3]) * 200
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    want = [*Tokenizer.from_file(str(model / "tokenizer.json")).encode(text).ids, 2]
    (model / "config.json").write_text(json.dumps({"model_type": "gpt2", "n_positions": 2**17}))
    options = {"model": model, "data": tmp_path / "a.txt", "validation_split": 0}
    [ring] = drive("data", sequence_length=len(want), **options)["training"]
    start = ring["inputs"].index(1)
    assert ring["inputs"][start:] + ring["inputs"][:start] == want


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSON_LINES.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.jsonl", ("\n \n" + JSON_LINES.replace("\n", "\n\n").rstrip()).encode("utf-16")),
        ("A.JSON", JSON_LINES.replace('"prompt"', '"id": 1, "Prompt"').encode()),
        ("a.csv", as_csv().encode()),
        ("a.csv", as_csv().replace("\n", "\r").encode("utf-32")),
        ("a.csv", ("\ufeff" + as_csv(quoting=csv.QUOTE_ALL)).encode("utf-16-be")),
        ("a.csv", ("sep=;\n" + as_csv(delimiter=";") + ";\n\n").replace("\n", "\r\n").encode()),
        ("a.csv", ("Export, May\n,\n" + as_csv().replace("prompt,", " PROMPT ,")).encode()),
        (
            "a.csv",
            as_csv(delimiter="|").replace("|", ", ").replace("One, two; ", '"One, two; "').encode(),
        ),
        ("a.tsv", as_csv(delimiter="\t").encode("utf-16")),
        # As `cat` leaves files that each had a byte-order mark.
        ("a.jsonl", "".join(f"\ufeff{json.dumps(pair)}\n" for pair in PAIRS).encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_as_people_save_them_read_like_clean_ones(
    tmp_path: Path, name: str, content: bytes
) -> None:
    (tmp_path / name).write_bytes(content)
    ours = drive("data", data=tmp_path / name)
    clean = drive("data", data=write_rows(tmp_path / "clean.jsonl", PAIRS))
    assert ours | {"notes": []} == clean | {"notes": []}
    assert ours["notes"][-1].endswith("is learnt with an empty prompt")


def test_characters_and_line_ends_may_straddle_blocks(tmp_path: Path) -> None:
    text = "a🙂\n" * 80_000
    (tmp_path / "clean.txt").write_bytes(text.encode())
    want = drive("data", {"rows": []}, data=tmp_path / "clean.txt")
    for encoding in ("utf-8", "utf-16"):
        (tmp_path / "a.txt").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert drive("data", {"rows": []}, data=tmp_path / "a.txt") == want


@pytest.mark.timeout(30)
def test_a_row_of_very_many_fields_takes_no_longer_than_its_size(tmp_path: Path) -> None:
    """A search for each new name, which a vocabulary would suffer too, takes many minutes here."""
    row = {f"field{i}": i for i in range(500_000)} | {"text": "abc"}
    found = drive("data", data=write_rows(tmp_path / "wide.jsonl", [row]))
    assert found["training"][0]["inputs"] == list(b"abc")


def test_columns_and_the_format_can_be_named(tmp_path: Path) -> None:
    rows = [{"q": pair["prompt"], "a": pair["completion"], "text": "unused"} for pair in PAIRS]
    options = {"data": write_rows(tmp_path / "a.dat", rows), "data_format": "jsonl"}
    ours = drive("data", prompt_column="q", completion_column="A", **options)
    clean = drive("data", data=write_rows(tmp_path / "clean.jsonl", PAIRS))
    assert ours["fingerprint"] == clean["fingerprint"] != drive("data", **options)["fingerprint"]
    assert "set `data_format: jsonl`" in drive("data", data=options["data"])["notes"][0]
    error = refusal(run(command("muster-preflight", data=options["data"], text_column="q")))
    assert "text_column applies only to JSON Lines and CSV" in error


GOOD = b'{"prompt": "a", "completion": "b"}\n'


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", GOOD + b'\n{"prompt": "a",}\n[', ":3: the row is not valid JSON"),
        (
            "a.jsonl",
            GOOD * 40_000 + b'{"prompt": "a"}\n\xff',
            ':40001: the row has no "completion"',
        ),
        ("a.jsonl", GOOD + GOOD.replace(b'"b"', b"3"), ':2: "completion" must be a string'),
        ("a.jsonl", GOOD + GOOD.replace(b'"b"', b'""'), ':2: "completion" is empty'),
        ("a.jsonl", GOOD + GOOD.replace(b"b", b"\\ud800"), ":2: the row is not valid JSON"),
        ("a.jsonl", GOOD + GOOD.replace(b"b", b"\xe9"), ":2: this line is not valid UTF-8"),
        ("a.jsonl", GOOD + b'"text"', ":2: the row must be an object"),
        ("a.jsonl", GOOD + b" " * 2**24 + GOOD, ":2: the line is longer than 16 MiB"),
        ("a.json", b"[\n" + GOOD + b"]", ":1: JSON Lines has one whole object on each line"),
        ("a.jsonl", b'{"question": "a"}', ':1: the columns are "question", but'),
        ("a.jsonl", b'{"messages": []}', ':1: "messages" has no assistant\'s message'),
        (
            "a.jsonl",
            GOOD.replace(b'"a"', b'"' + b"a" * 99 + b'"'),
            " has nothing to train on: 1 row",
        ),
        ("a.jsonl", b"\n", " is empty"),
        ("a.csv", b"", " is empty"),
        ("a.csv", b"text\n", " has nothing to train on"),
        ("a.csv", b"q;a\n1;2\n", ':1: the columns are "q, a", but'),
        ("a.csv", b"text,Text\na,b\n", ':2: there are two columns "text"'),
        ("a.csv", b'text\n"a\nb"\nc, d\n', ":4: the row has 2 cells and the header 1"),
        ("a.csv", b"id,text\n1,a\n2\n", ':3: the row has no "text"'),
        ("a.csv", b'text\na\n"b\nc\n', ":3: a quote is not closed"),
        ("a.csv", b'text\n"a" b\n', ":2: text follows a closing quote"),
        ("a.txt", b" \n" * 99, " is empty or blank"),
        ("a.txt", b"hello\n", " is too short to train on: it has 6 bytes"),
        ("a.txt", gzip.compress(GOOD, mtime=0), ":1: the file is binary"),
        ("a.txt", "plain".encode("utf-16-le"), ":1: the file is binary (it has a NUL byte)"),
        ("a.txt", "a\nb\n".encode("utf-16") + b"\x00\xd8x\x00", ":3: this line is not valid"),
        ("a.txt", b"line\n" * 99 + b"\xe2\x82", ":100: this line is not valid UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reports_a_fault_with_its_line(
    tmp_path: Path, name: str, content: bytes, cause: str
) -> None:
    (tmp_path / name).write_bytes(content)
    error = refusal(run(command("training-driver", "data", data=tmp_path / name)))
    assert error.startswith(f"error: {tmp_path / name}{cause}")


def test_refuses_what_is_no_file(tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "pipe")
    for name, cause in {"": "is a folder", "pipe": "not a regular file", "no": "No such"}.items():
        assert cause in refusal(run(command("training-driver", "data", data=tmp_path / name)))


def test_ranks_share_a_large_file_on_disk_and_leave_nothing(tmp_path: Path) -> None:
    data = tmp_path / "large.jsonl"
    data.write_text("".join(f'{{"text": "{i} {"x" * 990}"}}\n' for i in range(24_000)))
    scratch = tmp_path / "scratch"
    arguments = command("training-driver", "data", data=data, sequence_length=1024)
    assert "set TMPDIR" in refusal(run(arguments, env={"TMPDIR": str(scratch)}))

    scratch.mkdir()
    (scratch / f"muster-tokens-{os.geteuid()}-1").write_text("left by a killed run")
    # The tokens take 96 MB.
    limited = ["sh", "-c", 'ulimit -d 65536; echo \'{"rows": [[7, 3]]}\' | "$@"', "sh", *arguments]
    env = {"TMPDIR": str(scratch)}
    ranks = [subprocess.Popen(limited, env=env, stdout=subprocess.PIPE) for _ in range(3)]
    answers = [json.loads(rank.communicate()[0]) for rank in ranks]
    assert answers[0] == answers[1] == answers[2]
    assert answers[0]["rows_per_epoch"] == 22_800
    assert len(set(numbers_in(answers[0]["training"][0]))) == 3
    assert answers[0]["validation"]["token_count"] <= 16384
    assert list(scratch.iterdir()) == []
