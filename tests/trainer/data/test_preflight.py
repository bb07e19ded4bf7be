"""muster-preflight refuses what would fail on a node, and notes what it cannot check."""

import json
import subprocess
from pathlib import Path

import pytest
from mock_hub import TOKEN, Hub, hub_fixture  # noqa: F401
from training_tools import (
    LLAMA,
    answer,
    command,
    drive,
    model_files,
    refusal,
    run,
    write_model,
    write_rows,
)

CHAT = {"messages": [{"role": "user", "content": "Lit?"}, {"role": "assistant", "content": "Yes"}]}


@pytest.fixture(autouse=True)
def workdir(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "chats.jsonl", [CHAT] * 100)


def preflight(
    hub: Hub, env: dict[str, str] | None = None, **options: object
) -> subprocess.CompletedProcess[str]:
    options = {"model": "lab/model", "data": "chats.jsonl", **options}
    return run(
        command("muster-preflight", **options), env=hub.environment(Path("home"), **env or {})
    )


def refusal_for_want_of_a_token(result: subprocess.CompletedProcess[str]) -> str:
    assert (result.returncode, json.loads(result.stdout)) == (2, {"needs_token": True})
    return result.stderr


def test_finds_the_configuration_and_the_steps_without_the_weights(hub: Hub) -> None:
    assert answer(preflight(hub, model="old/model", epochs=2, packing=False)) == {
        "model_config": hub.files["config.json"].decode(),
        "repository": "lab/model",
        "steps": 24,
        "steps_estimated": False,
        "notes": ["the model old/model is lab/model on the hub"],
    }
    assert hub.storage.requests == []


@pytest.mark.parametrize(
    ("env", "options", "cause"),
    [
        ({"HF_TOKEN": TOKEN}, {"model": "lab/none"}, "that the token in HF_TOKEN may read it"),
        ({"HF_TOKEN": "hf_wrong"}, {}, "the hub rejects the token in HF_TOKEN"),
        ({"HF_TOKEN": "hf_wrong\r\nX: y"}, {}, "HF_TOKEN does not hold a token"),
        ({"HF_ENDPOINT": "hub.example"}, {}, "HF_ENDPOINT must be an address"),
        ({}, {"revision": "v9"}, 'has no revision "v9"'),
        ({}, {"revision": "../x"}, "is not a branch, a tag or a commit"),
        ({}, {"model": "./none"}, "is neither a folder nor a hub name"),
        ({}, {"model": "chats.jsonl"}, "is a file"),
        ({}, {"trusted_models": "other/*"}, "is not among this cluster's trusted models"),
        ({}, {"lora_targets": "c_attn"}, "choose from down_proj, gate_proj, k_proj"),
        ({}, {"data": "none.txt"}, "cannot open none.txt"),
        ({}, {"warmup_steps": 21}, "the run has only 20 steps"),
        ({}, {"batch_size": 0}, "--batch-size must be between"),
    ],
)
def test_refuses_a_faulty_job(
    hub: Hub, env: dict[str, str], options: dict[str, object], cause: str
) -> None:
    error = refusal(preflight(hub, env, **options))
    assert cause in error
    assert "hf_" not in error


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.safetensors", None, "pickled weights such as pytorch_model.bin"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("config.json", None, "has no config.json"),
        ("config.json", b'{"model_type": "t5"}', 'model_type "t5" is not supported'),
        (
            "config.json",
            json.dumps(LLAMA | {"vocab_size": 9}).encode(),
            "vocab_size in config.json is 9",
        ),
        ("config.json", b" " * 2**21, "is larger than 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_a_faulty_model(hub: Hub, name: str, content: bytes | None, cause: str) -> None:
    del hub.files[name]
    if content:
        hub.files[name] = content
    assert cause in refusal(preflight(hub))
    assert cause in refusal(preflight(hub, model=write_model(Path("folder"), hub.files)))


def test_refuses_a_clone_without_its_weights(hub: Hub) -> None:
    files = {**hub.files, "model.safetensors": b"version https://git-lfs.github.com/spec/v1\n"}
    assert "git lfs pull" in refusal(preflight(hub, model=write_model(Path("clone"), files)))


def test_tells_of_a_batch_that_is_larger_than_the_data(hub: Hub) -> None:
    assert "repeats" in str(answer(preflight(hub, batch_size=4096))["notes"])


def test_a_gated_model_needs_the_token_even_when_cached(hub: Hub) -> None:
    hub.is_gated = True
    assert answer(preflight(hub, {"HF_TOKEN": TOKEN}, batch_size=2))["notes"] == []
    assert "is gated: accept its terms" in refusal_for_want_of_a_token(preflight(hub))


def test_an_unknown_model_may_be_a_private_one(hub: Hub) -> None:
    error = refusal_for_want_of_a_token(preflight(hub, model="lab/none"))
    assert "the hub has no such model or keeps it private" in error


def test_leaves_the_model_to_the_node_but_still_checks_the_data(hub: Hub) -> None:
    hub.close()
    found = answer(preflight(hub))
    assert (found["model_config"], found["steps"]) == ("", 0)
    assert found["notes"][0].startswith("the hub cannot be reached from here, so the node will")
    assert answer(preflight(hub, steps=5))["steps"] == 5
    write_rows(Path("chats.jsonl"), [CHAT, {"messages": 1}])
    assert "chats.jsonl:2: " in refusal(preflight(hub))


def test_uses_what_is_cached_while_the_hub_is_away(hub: Hub) -> None:
    online = answer(preflight(hub))
    offline = answer(preflight(hub, {"HF_HUB_OFFLINE": "1"}))
    assert offline | {"notes": online["notes"]} == online
    assert "HF_HUB_OFFLINE is set" in offline["notes"][0]


def test_absolute_paths_may_be_on_the_nodes_alone(hub: Hub, tmp_path: Path) -> None:
    assert answer(preflight(hub, model=tmp_path / "m", data=tmp_path / "d"))["notes"] == [
        f"{tmp_path}/m is not on this machine, so the node will check the model",
        f"{tmp_path}/d is not on this machine, so the node will check the data",
    ]


def test_a_folder_is_trusted_by_where_it_really_is(hub: Hub, tmp_path: Path) -> None:
    write_model(tmp_path / "mine", model_files())
    (tmp_path / "approved").mkdir()
    (tmp_path / "approved/link").symlink_to(tmp_path / "mine")
    for pattern in ("./*", f"{tmp_path}/mine"):
        assert answer(preflight(hub, model="mine", trusted_models=pattern))["repository"] == ""
    error = refusal(preflight(hub, model="approved/link", trusted_models="./approved/*"))
    assert '"./mine" is not among' in error
    assert "revision applies only" in refusal(preflight(hub, model="mine", revision="v1"))
    assert hub.requests == []


def test_estimates_the_steps_of_a_large_file_from_its_start(hub: Hub) -> None:
    data = write_rows(Path("large.jsonl"), [{"text": "word " * 100}] * 24_000)
    options = {"model": "tiny", "data": data, "epochs": 1, "sequence_length": 1024}
    found = answer(preflight(hub, **options))
    assert found["steps_estimated"]
    assert found["steps"] == pytest.approx(drive("data", {"rows": []}, **options)["steps"], 0.01)
    assert "only the first 8 MiB were checked" in found["notes"][0]
