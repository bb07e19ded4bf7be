"""The files that the Python SDK sends and fetches."""

import hashlib
import os
import random
import shutil

import muster
import pytest
from harness import BIN, SAMPLE_TEXT, wait_until
from sdk_client import connect

client = pytest.fixture(connect)

MIB = 1 << 20
LATER = {"wait_for_hardware": True}


class Cut(Exception):
    pass


class Progress:
    """Keeps the reports of one activity, and calls `act` once when `at` bytes are done."""

    def __init__(self, activity, at=None, act=None):
        self.activity, self.at, self.act = activity, at, act
        self.done = []
        self.client = muster.Client(progress=self, connect_patience=60)

    def __call__(self, activity, done, total):
        if activity == self.activity:
            self.done.append(done)
            if self.at is not None and done >= self.at:
                self.at = None
                self.act()


def cut():
    raise Cut


def noise(path, mebibytes):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(random.Random(mebibytes).randbytes(mebibytes * MIB))
    return hashlib.sha256(path.read_bytes()).hexdigest()


def same_spec_from_both(cluster, client, job_file):
    by_program = cluster.muster("submit", job_file, "--wait-for-hardware").stdout.strip()
    spec = client.submit(job_file, **LATER).status().spec
    assert spec == client.job(by_program).status().spec
    return spec


def test_both_clients_choose_the_same_files(cluster, client, caplog):
    work = cluster.work / "project"
    for name in (
        *("run.sh", "a.log", "keep.log", "é/b c", "a-b", "a/b", "only/ignored.log", "sub/x.tmp"),
        *("venv/pyvenv.cfg", "__pycache__/x", "muster-output/x", "data/x.log", "deep/set/x"),
    ):
        cluster.write(f"project/{name}", name)
    cluster.write(".git/HEAD", "")
    cluster.write(".gitignore", "*.log\nproject\n")
    cluster.write("project/.musterignore", "\ufeff!keep.log\r\ndata/\r\n")
    cluster.write("project/sub/.gitignore", "/*.tmp")
    cluster.write("outside/y", "y")
    (work / "empty").mkdir()
    (work / "run.sh").chmod(0o750)
    (work / os.fsdecode(b"\xff")).touch()
    os.mkfifo(work / "pipe")
    links = {"near": "a/b", "a/absolute": work / "run.sh", "out": "..", "big": "../outside"}
    for name, target in links.items():
        (work / name).symlink_to(target)
    shutil.copy(cluster.state / "admin.yaml", work / "lab.yml")
    (cluster.folder / "home" / "nothing").mkdir()
    inputs = ["data/", "./deep/set", "big", "../outside/y", "~/nothing"]
    cluster.write("project/job.yaml", {"command": "cat a.log", "workdir": ".", "inputs": inputs})

    spec = same_spec_from_both(cluster, client, "project/job.yaml")
    assert [found.path for found in spec.inputs] == ["data", "deep/set", "big", "y", "nothing"]
    assert "the command names a.log, which ../.gitignore leaves out" in caplog.text
    assert "is sent without out (a link that leads out of the folder) and 1 more" in caplog.text
    assert "left behind lab.yml (it holds a cluster's token)" in caplog.text

    cluster.start_agent("a")
    listing = {"command": "find -L . -type f | LC_ALL=C sort"}
    assert list(client.submit("project/job.yaml", overrides=listing).logs(follow=True)) == [
        f"./{name}"
        for name in (
            *(".musterignore", "a-b", "a/absolute", "a/b", "big/y", "data/x.log", "deep/set/x"),
            *("job.yaml", "keep.log", "near", "run.sh", "sub/.gitignore", "y", "é/b c", "\ufffd"),
        )
    ]


@pytest.mark.parametrize(
    ("fields", "arrives_as"),
    [
        ({"trainer": {"data": str(SAMPLE_TEXT)}}, "sample.txt"),
        ({"trainer": {"data": str(SAMPLE_TEXT)}, "workdir": "."}, "_sample.txt"),
        ({"trainer": {"data": "texts/a.txt"}, "workdir": "."}, "texts/a.txt"),
        ({"trainer": {"data": "texts/a.txt"}, "inputs": ["texts"]}, "texts/a.txt"),
        ({"trainer": {"data": "/only/on/nodes"}}, "/only/on/nodes"),
    ],
)
def test_both_clients_send_the_trainers_data_alike(
    cluster, client, monkeypatch, fields, arrives_as
):
    monkeypatch.setenv("PATH", str(BIN))
    cluster.write("sample.txt", "another")
    cluster.write("texts/a.txt", "text " * 100)
    cluster.write("job.yaml", fields)
    assert same_spec_from_both(cluster, client, "job.yaml").trainer.data == arrives_as


@pytest.mark.parametrize("fields", [{}, {"workdir": "."}, {"workdir": "../code"}, {"workdir": "~"}])
def test_both_clients_find_a_job_files_workdir(cluster, client, fields):
    for name in ("code/train.py", "code/data/x", "jobs/data/y"):
        cluster.write(name, name)
    cluster.write("jobs/job.yaml", {"command": "true", **fields})
    cluster.write("../home/.musterignore", ".cache\n")
    (cluster.folder / "home/.cache").mkdir()
    assert same_spec_from_both(cluster, client, "jobs/job.yaml").workdir.tree
    assert not client.submit({"command": "true"}, **LATER).status().spec.HasField("workdir")


def test_wrong_files_are_named(cluster, client, caplog):
    for name in ("code/data/x", "data/x", "other/data/x", "big/weights.bin"):
        cluster.write(name, "")
    os.truncate("big/weights.bin", 3 << 30)
    for fields, complaint in [
        ({"workdir": "missing"}, "is not a folder"),
        ({"workdir": "."}, r"(?s)holds 3 GiB.*`inputs:`.*3 GiB  big/weights\.bin"),
        ({"inputs": ["missing"]}, "goes under `mounts:`"),
        ({"inputs": ["."]}, "is the whole workdir"),
        ({"inputs": ["data", "data/x"]}, "collide with the input"),
        ({"workdir": "code", "inputs": ["data"]}, "collide with its own"),
        ({"command": None, "trainer": {"data": "missing.txt"}}, "there is no such file"),
    ]:
        spec = {key: value for key, value in {"command": "true", **fields}.items() if value}
        with pytest.raises(muster.InvalidJob, match=complaint):
            client.plan(spec, **LATER)
    cluster.write(".gitignore", "big")
    client.plan({"command": "true"}, workdir=".", **LATER)
    assert "skipped big/ (3 GiB)" in caplog.text


@pytest.mark.blob_folder
def test_an_upload_goes_on_where_it_was_cut_and_happens_once(one_node, client):
    digest = noise(one_node.work / "data" / "x", 24)
    spec = {"command": "sha256sum data/x", "inputs": ["data"]}

    def stored():
        query = muster.api.FindMissingBlobsRequest(digests=[digest])
        return client._link.call(query, muster.api.FindMissingBlobsResponse).partial_bytes[digest]

    def cut_when_stored():
        wait_until(lambda: stored() >= 16 * MIB)
        cut()

    with pytest.raises(Cut):
        Progress("uploading", 20 * MIB, cut_when_stored).client.submit(spec)
    resumed = Progress("uploading", 22 * MIB, one_node.restart_coordinator)
    job = resumed.client.submit(spec)
    assert min(resumed.done) >= 16 * MIB
    assert list(job.logs(follow=True)) == [f"{digest}  data/x"]

    for activity in ("hashing", "uploading"):
        again = Progress(activity)
        again.client.submit(spec)
        assert again.done == []


def test_a_file_that_changes_is_noticed(cluster, client):
    path = cluster.work / "x"
    noise(path, 2)
    spec = {"command": "true", "inputs": ["x"]}

    def rewrite():
        before = path.stat()
        with path.open("r+b") as file:
            file.write(os.urandom(16))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    with pytest.raises(muster.FileError, match="x changed while it was being uploaded"):
        Progress("hashing", 2 * MIB, rewrite).client.submit(spec, **LATER)
    first = client.submit(spec, **LATER).status().spec.inputs[0].tree
    rewrite()
    assert client.submit(spec, **LATER).status().spec.inputs[0].tree != first


def test_shared_inputs_are_not_copied(cluster, client):
    shared = cluster.folder / "shared"
    noise(shared / "x", 1)
    cluster.restart_coordinator("--shared-dir", shared)
    cluster.write("job.yaml", {"command": "true", "workdir": ".", "inputs": [str(shared / "x")]})
    (found,) = same_spec_from_both(cluster, client, "job.yaml").inputs
    assert (found.source, found.tree) == (str(shared / "x"), "")


@pytest.mark.blob_folder
def test_fetch_resumes_verifies_and_keeps_modes_and_links(one_node, client):
    digest = noise(one_node.folder / "big", 8)
    job = client.submit(
        {
            "command": f"cp {one_node.folder}/big .; mkdir -p d/empty; echo x > d/a; cp d/a twin; "
            "chmod 750 twin; ln -s ../twin d/link; touch nothing"
        }
    )
    job.wait(check=True)
    to = one_node.work / "to"
    part = to / f".muster-{digest}.part"
    for damage in (False, True):
        shutil.rmtree(to, ignore_errors=True)
        with pytest.raises(Cut):
            Progress("fetching", 4 * MIB, cut).client.job(job.id).fetch(to)
        assert not (to / "big").exists()
        if damage:
            part.write_bytes(b"?" + part.read_bytes()[1:])
        resumed = Progress("fetching", 5 * MIB, one_node.restart_coordinator)
        resumed.client.job(job.id).fetch(to)
        assert (min(resumed.done) >= 4 * MIB) != damage
        assert hashlib.sha256((to / "big").read_bytes()).hexdigest() == digest
    assert sorted(os.listdir(to)) == ["big", "d", "nothing", "twin"]
    assert (os.readlink(to / "d/link"), (to / "d/link").read_text()) == ("../twin", "x\n")
    assert ((to / "twin").stat().st_mode & 0o777, (to / "d/empty").is_dir()) == (0o750, True)

    (to / "twin").write_text("y\n")
    with pytest.raises(muster.IncompleteFetch) as refused:
        job.fetch(to)
    assert (refused.value.folder, refused.value.conflicts) == (to, [to / "twin"])
    again = Progress("fetching")
    again.client.job(job.id).fetch(to, force=True)
    assert (again.done, (to / "twin").read_text()) == ([2], "x\n")

    shutil.rmtree(to / "d")
    (to / "d").symlink_to(one_node.folder / "tmp")
    with pytest.raises(muster.FileError, match="never written through one"):
        job.fetch(to)

    (stored,) = one_node.state.rglob(f"*{digest[-40:]}")
    stored.chmod(0o600)
    stored.write_bytes(bytes(8 * MIB))
    with pytest.raises(muster.DamagedFile, match='"big" is damaged'):
        job.fetch("elsewhere")
    assert sorted(os.listdir("elsewhere")) == ["d", "nothing", "twin"]
