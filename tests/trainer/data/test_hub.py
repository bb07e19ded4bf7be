"""Models come from a hub into a cache that huggingface_hub can share."""

import hashlib
import json
import ssl
import subprocess
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, try_to_load_from_cache
from huggingface_hub.utils import WeakFileLock
from mock_hub import COMMIT, TOKEN, Hub, hub_fixture  # noqa: F401
from training_tools import answer, command, model_files, refusal, run

WEIGHTS = "model.safetensors"


def fetch(env: dict[str, str], **options: object) -> subprocess.CompletedProcess[str]:
    return run(
        command("training-driver", "fetch", **{"model": "lab/model", "data": "-", **options}),
        env=env,
    )


def start_fetch(env: dict[str, str]) -> subprocess.Popen[str]:
    arguments = command("training-driver", "fetch", model="lab/model", data="-")
    pipe = subprocess.PIPE
    process = subprocess.Popen(arguments, env=env, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
    assert process.stdin
    process.stdin.write("null")
    process.stdin.close()
    process.stdin = None
    return process


def weights(found: Any) -> list[bytes]:
    return [Path(path).read_bytes() for path in found["weights"]]


def blob(hub: Hub, home: Path) -> Path:
    return home / "hub/models--lab--model/blobs" / hashlib.sha256(hub.files[WEIGHTS]).hexdigest()


@pytest.mark.parametrize("has_api", [True, False])
def test_huggingface_hub_reads_our_cache(hub: Hub, tmp_path: Path, has_api: bool) -> None:
    hub.has_api = has_api
    hub.files["pytorch_model.bin"] = b"a pickle"
    found = answer(fetch(hub.environment(tmp_path)))
    assert (found["repository"], found["commit"]) == ("lab/model", COMMIT)
    assert [Path(path).name for path in found["tokenizer_files"]] == [
        "tokenizer.json",
        "tokenizer_config.json",
    ]
    for name, content in model_files().items():
        assert (
            Path(try_to_load_from_cache("lab/model", name, tmp_path / "hub")).read_bytes()
            == content
        )
    scan = scan_cache_dir(tmp_path / "hub")
    assert ([repo.nb_files for repo in scan.repos], scan.warnings) == ([4], [])

    hub.requests.clear()
    assert answer(fetch(hub.environment(tmp_path))) == found
    assert not [r for r in hub.requests if r.method == "GET" and "/resolve/" in r.path]


def test_reads_the_cache_of_huggingface_hub_offline(hub: Hub, tmp_path: Path) -> None:
    # huggingface_hub takes another port of the same host for the hub itself.
    hub.storage.url = hub.storage.url.replace("127.0.0.1", "localhost")
    env = hub.environment(tmp_path / "unused", HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1")
    for name in hub.files:
        if name != "tokenizer_config.json":
            assert "HF_HUB_OFFLINE is set" in refusal(fetch(env), exit_code=1)
        hf_hub_download("lab/model", name, cache_dir=tmp_path, endpoint=hub.url, token=False)
    hub.requests.clear()
    assert weights(answer(fetch(env))) == [hub.files[WEIGHTS]]
    assert hub.requests == []


def test_ranks_download_each_file_once(hub: Hub, tmp_path: Path) -> None:
    ranks = [start_fetch(hub.environment(tmp_path)) for _ in range(4)]
    for rank in ranks:
        assert weights(json.loads(rank.communicate()[0])) == [hub.files[WEIGHTS]]
    downloads = [r.path for r in hub.requests if r.method == "GET" and "/resolve/" in r.path]
    assert len(downloads) == len(set(downloads)) == 4


def test_waits_for_the_lock_of_huggingface_hub(hub: Hub, tmp_path: Path) -> None:
    lock = tmp_path / "hub/.locks/models--lab--model" / f"{blob(hub, tmp_path).name}.lock"
    lock.parent.mkdir(parents=True)
    with WeakFileLock(lock):
        rank = start_fetch(hub.environment(tmp_path))
        assert rank.stderr
        assert "waiting for another process" in rank.stderr.readline()
        blob(hub, tmp_path).write_bytes(hub.files[WEIGHTS])
    assert weights(json.loads(rank.communicate()[0])) == [hub.files[WEIGHTS]]
    assert hub.storage.requests == []


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_goes_on_after_a_broken_connection(hub: Hub, tmp_path: Path, honours_ranges: bool) -> None:
    hub.storage.cuts = [1000, 50_000]
    hub.storage.honours_ranges = honours_ranges
    assert weights(answer(fetch(hub.environment(tmp_path)))) == [hub.files[WEIGHTS]]
    ranges = [request.headers.get("Range") for request in hub.storage.requests]
    assert ranges == [None, "bytes=1000-", "bytes=51000-" if honours_ranges else "bytes=50000-"]


@pytest.mark.parametrize("is_sound", [True, False])
def test_resumes_what_an_earlier_run_left(hub: Hub, tmp_path: Path, is_sound: bool) -> None:
    partial = blob(hub, tmp_path).with_suffix(".incomplete")
    partial.parent.mkdir(parents=True)
    partial.write_bytes(hub.files[WEIGHTS][:2048] if is_sound else bytes(2048))
    result = fetch(hub.environment(tmp_path))
    assert weights(answer(result)) == [hub.files[WEIGHTS]]
    assert "resuming after 2 KiB" in result.stderr
    assert len(hub.storage.requests) == (1 if is_sound else 2)


def test_keeps_nothing_that_fails_its_hash(hub: Hub, tmp_path: Path) -> None:
    hub.storage.blobs[blob(hub, tmp_path).name] = bytes(len(hub.files[WEIGHTS]))
    assert "does not match the hash" in refusal(fetch(hub.environment(tmp_path)))
    assert not list(blob(hub, tmp_path).parent.glob(blob(hub, tmp_path).name + "*"))


def test_outlasts_an_outage_by_trying_again_or_by_the_cache(hub: Hub, tmp_path: Path) -> None:
    hub.outages = 1
    found = answer(fetch(hub.environment(tmp_path)))
    hub.outages = 99
    result = fetch(hub.environment(tmp_path))
    assert answer(result) == found
    assert "using the cached model" in result.stderr


def shard(hub: Hub, *names: str) -> None:
    del hub.files[WEIGHTS]
    index = {"weight_map": {f"tensor{i}": name for i, name in enumerate(names)}}
    hub.files |= {"a.safetensors": b"first", "b.safetensors": b"second"}
    hub.files[f"{WEIGHTS}.index.json"] = json.dumps(index).encode()


def test_fetches_the_shards_that_the_index_names(hub: Hub, tmp_path: Path) -> None:
    shard(hub, "b.safetensors", "a.safetensors", "b.safetensors")
    assert weights(answer(fetch(hub.environment(tmp_path)))) == [b"first", b"second"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("../a.safetensors", "not a safetensors file beside it"),
        ("a.bin", "not a safetensors file beside it"),
        ("c.safetensors", "has no c.safetensors"),
    ],
)
def test_refuses_a_bad_index(hub: Hub, tmp_path: Path, name: str, cause: str) -> None:
    shard(hub, name)
    assert cause in refusal(fetch(hub.environment(tmp_path)))


def test_the_token_goes_to_the_hub_and_nowhere_else(hub: Hub, tmp_path: Path) -> None:
    hub.is_gated = True
    (tmp_path / "token").write_text(TOKEN + "\n")
    answer(fetch(hub.environment(tmp_path), model="old/model"))
    assert {r.headers.get("Authorization") for r in hub.requests} == {f"Bearer {TOKEN}"}
    assert [r.headers.get("Authorization") for r in hub.storage.requests] == [None]


@pytest.mark.parametrize("has_api", [True, False])
def test_trust_goes_by_the_repository_that_is_fetched(
    hub: Hub, tmp_path: Path, has_api: bool
) -> None:
    hub.has_api = has_api
    untrusted = '"lab/model" is not among this cluster\'s trusted models (old/*)'
    assert untrusted in refusal(
        fetch(hub.environment(tmp_path), model="old/model", trusted_models="old/*")
    )
    assert list(tmp_path.iterdir()) == []
    for offline in ("0", "1"):
        env = hub.environment(tmp_path, HF_HUB_OFFLINE=offline)
        found = answer(fetch(env, model="old/model", trusted_models="a/b,lab/*"))
        assert found["repository"] == "lab/model"
        assert untrusted in refusal(fetch(env, model="old/model", trusted_models="old/*"))


def test_follows_the_revision(hub: Hub, tmp_path: Path) -> None:
    hub.refs["refs/pr/1"] = "d1" * 20
    for offline in ("0", "1"):
        for revision in ("refs/pr/1", "d1" * 20):
            env = hub.environment(tmp_path, HF_HUB_OFFLINE=offline)
            assert answer(fetch(env, revision=revision))["commit"] == "d1" * 20


def test_goes_through_a_proxy(hub: Hub, tmp_path: Path) -> None:
    with closing(Hub(model_files())) as proxy:
        check = command("muster-preflight", model="lab/model", data=__file__)
        assert (
            answer(run(check, env=hub.environment(tmp_path, http_proxy=proxy.url)))["notes"] == []
        )
        assert (hub.requests, bool(proxy.requests)) == ([], True)


def test_checks_certificates_and_never_leaves_tls(tmp_path: Path) -> None:
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = (
        "openssl req -x509 -newkey ed25519 -noenc -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with closing(Hub(model_files(), tls)) as hub:
        check = command("muster-preflight", model="lab/model", data=__file__)
        assert "set SSL_CERT_FILE" in answer(run(check, env=hub.environment(tmp_path)))["notes"][0]
        env = hub.environment(tmp_path, SSL_CERT_FILE=str(certificate))
        assert answer(run(check, env=env))["notes"] == []
        assert "redirects to an address without TLS" in refusal(fetch(env))


def test_says_what_to_do_about_a_cache_that_cannot_be_written(hub: Hub, tmp_path: Path) -> None:
    (tmp_path / "hub").touch()
    assert "set HF_HOME to a writable folder" in refusal(fetch(hub.environment(tmp_path)))
