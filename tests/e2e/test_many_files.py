"""Small files travel and lie in packs, and a large input is laid out once on a node."""

import hashlib
import os
import shutil

import muster
import pytest
from harness import allows_namespaces, kill, wait_until

FILES = {f"{n % 7}/file-{n}": b"<content %d>" % n for n in range(700)} | {
    "twin": b"<content 1>",
    "empty": b"",
    "large": b"large" * 100_000,
}
WITH_DATA = ("--set", "inputs=[data]")
# Each file gets another content, so that the results are new to the coordinator.
TRANSFORM = """import pathlib
for path in pathlib.Path("data").rglob("*"):
    if path.is_file():
        (out := "out" / path.relative_to("data")).parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(path.read_bytes().upper())
"""
RESULTS = {f"out/{path}": content.upper() for path, content in FILES.items()}
needs_namespaces = pytest.mark.skipif(not allows_namespaces(), reason="needs user namespaces")


def lay_out(cluster, files=FILES):
    cluster.write("transform.py", TRANSFORM)
    for path, content in files.items():
        (cluster.work / "data" / path).parent.mkdir(parents=True, exist_ok=True)
        (cluster.work / "data" / path).write_bytes(content)


def transform(cluster, *flags):
    job = cluster.submit("python3 transform.py", *WITH_DATA, *flags)
    cluster.finish(job)
    return job


def read_folder(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def spoil(packs, content):
    (pack,) = (path for path in packs.iterdir() if content in path.read_bytes())
    pack.write_bytes(pack.read_bytes().replace(content, content[::-1]))


@pytest.mark.blob_folder
@pytest.mark.parametrize("client", ["command", "python"])
def test_small_files_come_back_whole_without_a_file_each_on_the_way(one_node, client):
    lay_out(one_node)
    ada = one_node.add_user("ada")
    if client == "command":
        job = transform(one_node, *ada)
    else:
        spec = {"command": "python3 transform.py", "inputs": [str(one_node.work / "data")]}
        with muster.Client(config=ada[1]) as sdk:
            job = sdk.submit(spec, workdir=one_node.work).wait(check=True).id
    one_node.restart_coordinator()
    if client == "command":
        assert one_node.fetch(job, *ada) == RESULTS
    else:
        with muster.Client(config=ada[1]) as sdk:
            assert read_folder(sdk.job(job).fetch(one_node.folder / "fetched")) == RESULTS
    for folder in (one_node.state / "blobs", one_node.folder / "a/files-v1"):
        assert sum(path.is_file() for path in folder.rglob("*")) < 30


@pytest.mark.blob_folder
def test_a_damaged_pack_costs_one_file_until_it_is_sent_again(one_node):
    lay_out(one_node)
    job = transform(one_node)
    spoil(one_node.state / "blobs/packs", b"<CONTENT 123>")
    refused = one_node.muster("fetch", job, "--to", "../partly", code=1)
    assert 'copy of "out/4/file-123" is damaged' in refused.stderr
    assert RESULTS.keys() - read_folder(one_node.folder / "partly").keys() == {"out/4/file-123"}
    digest = hashlib.sha256(b"<CONTENT 123>").hexdigest()
    aside = one_node.state / "blobs" / digest[:2] / f"{digest}.damaged"
    assert aside.read_bytes() == b"<CONTENT 123>"[::-1]

    spoil(one_node.folder / "a/files-v1/packs", b"<content 124>")
    assert one_node.fetch(transform(one_node)) == RESULTS
    shutil.rmtree(one_node.folder / "a/files-v1")
    transform(one_node)
    assert one_node.fetch(job) == RESULTS


@pytest.mark.blob_folder
def test_removing_a_job_erases_its_part_of_a_pack(one_node):
    lay_out(one_node)
    removed = transform(one_node)
    shutil.rmtree(one_node.work / "data/3")
    kept = transform(one_node)
    one_node.muster("rm", removed)
    packs = one_node.state / "blobs/packs"
    wait_until(lambda: b"<CONTENT 3>" not in b"".join(read_folder(packs).values()))
    one_node.restart_coordinator()
    assert one_node.fetch(kept) == {p: c for p, c in RESULTS.items() if not p.startswith("out/3/")}


@pytest.mark.blob_folder
def test_a_backup_holds_packed_files(one_node):
    lay_out(one_node)
    job = transform(one_node)
    one_node.muster("backup", "../backup")
    kill(one_node.coordinator)
    shutil.rmtree(one_node.state / "blobs/packs")
    one_node.start_coordinator()
    one_node.muster("restore", "../backup", "--overwrite")
    assert one_node.fetch(job) == RESULTS


def lay_out_large_input(cluster):
    """Past what is copied, though it has little content."""
    lay_out(cluster)
    for number in range(17):
        with (cluster.work / f"data/zeros-{number}").open("wb") as file:
            file.truncate(16 << 20)


@needs_namespaces
def test_jobs_share_one_read_only_folder_of_a_large_input(one_node):
    lay_out_large_input(one_node)
    line = """stat -c %i data/0; find data -type f | wc -l; cat data/3/file-3
        chmod u+w data/large data; echo >> data/large; rm data/twin; touch data/new; echo 1 > out"""
    jobs = [one_node.submit(f"({line}) 2>/dev/null || true", *WITH_DATA) for _ in range(3)]
    for job in jobs:
        assert not one_node.finish(job).get("warnings")
        assert one_node.fetch(job).keys() <= {"out"}
    (printed,) = {one_node.logs(job) for job in jobs}
    assert printed.split("\n")[1:3] == [str(len(FILES) + 17), "<content 3>"]
    (tree,) = (one_node.folder / "a/trees-v1").glob("*/files/data")
    assert int(printed.split()[0]) == (tree / "0").stat().st_ino
    assert all((tree / path).read_bytes() == content for path, content in FILES.items())

    wait_until(lambda: not any((one_node.folder / "a/attempts").iterdir()))
    (tree / "3/file-3").unlink()  # As by a clean-up of the disk.
    assert one_node.muster("run", *WITH_DATA, "--", "cat", "data/3/file-3").stdout == "<content 3>"


@needs_namespaces
def test_a_shared_folder_stays_for_as_long_as_a_job_uses_it(cluster):
    lay_out_large_input(cluster)
    agent = cluster.start_agent("a")
    gate = cluster.gate()
    job = cluster.submit(
        f"echo ready; {gate.wait}; cat data/3/file-3 data/large | wc -c", *WITH_DATA
    )
    cluster.await_output(job, "ready")
    cluster.muster("run", "--workdir", cluster.write("../other/unused", "1").parent, "--", "true")
    unused = cluster.folder / "a/files-v1" / hashlib.sha256(b"1").hexdigest()
    assert unused.exists()
    kill(agent)
    cluster.start_agent("a", "--retention", "1s")
    wait_until(lambda: not unused.exists())
    gate.open()
    cluster.finish(job)
    assert cluster.logs(job).split() == ["ready", "500011"]
    wait_until(lambda: not os.listdir(cluster.folder / "a/trees-v1"))
    wait_until(lambda: not read_folder(cluster.folder / "a/files-v1"))


@needs_namespaces
def test_what_an_attempt_wrote_into_an_input_is_not_hidden_from_the_next(cluster):
    lay_out_large_input(cluster)
    cluster.start_agent("a", "--no-confine")
    line = "cat data/labels.cache data/3/file-3 || echo index > data/labels.cache"
    first = cluster.submit(line, *WITH_DATA)
    cluster.finish(first)
    cluster.muster("drain", "a")
    cluster.start_agent("b")
    resumed = cluster.muster("resubmit", first, "--resume").stdout.strip()
    cluster.finish(resumed)
    assert cluster.logs(resumed).split() == ["index", "<content", "3>"]


def test_a_large_input_may_hold_the_jobs_python(one_node):
    lay_out_large_input(one_node)
    one_node.write("data/bin/python", "#!/bin/sh\necho its own\n").chmod(0o755)
    ran = one_node.muster("run", *WITH_DATA, "--set", "python_env=./data", "--", "python")
    assert ran.stdout == "its own\n"
