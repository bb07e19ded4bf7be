"""Content moves once: transfers resume, nodes keep what they have, and storage can be shared."""

import hashlib
import math
import os
import random
import re
import shutil
from contextlib import closing

import psutil
import pytest
from harness import kill, wait_until
from relay import Relay

SIZE = 8 << 20
DATA = random.Random(1).randbytes(SIZE)
DIGEST = hashlib.sha256(DATA).hexdigest()
PRINT_DIGEST = ("--set", "inputs=[data]", "--", "sha256sum", "data")
OUTPUT = f"{DIGEST}  data\n"


@pytest.fixture
def relay(cluster):
    (cluster.work / "data").write_bytes(DATA)
    with closing(Relay(cluster)) as made:
        yield made


def start_relayed(relay, *args):
    return relay.cluster.start("muster", *args, env={"MUSTER_CONFIG": relay.config("admin")})


def run_relayed(relay, *args, **options):
    """Returns the command's result, and the share of DATA's size that passed."""
    relay.stall_after(math.inf)
    result = relay.cluster.muster(*args, env={"MUSTER_CONFIG": relay.config("admin")}, **options)
    return result, relay.passed / SIZE


def stall_midway(relay, start, partial):
    relay.stall_after(0.75 * SIZE)
    started = start()
    wait_until(lambda: partial.exists() and partial.stat().st_size > 0.6 * SIZE)
    return started


def stall_upload(relay):
    partial = relay.cluster.state / "blobs/incoming" / DIGEST
    return stall_midway(relay, lambda: start_relayed(relay, "run", *PRINT_DIGEST), partial), partial


def damage(path):
    with path.open("r+b") as file:
        file.write(b"damaged")


@pytest.mark.blob_folder
@pytest.mark.parametrize("victim", ["client", "coordinator"])
def test_an_upload_goes_on_within_a_file_and_happens_once(one_node, relay, victim):
    client, partial = stall_upload(relay)
    if victim == "client":
        kill(client)
        relay.cut()
        client = start_relayed(relay, "run", *PRINT_DIGEST)
    else:
        one_node.restart_coordinator()
        relay.cut()
    wait_until(lambda: client.poll() is not None)
    assert OUTPUT in client.output()
    assert 0.2 < relay.passed / SIZE < 0.5
    assert not partial.exists()
    result, passed = run_relayed(relay, "run", *PRINT_DIGEST)
    assert (result.stdout, passed < 0.05) == (OUTPUT, True)


@pytest.mark.blob_folder
def test_a_stalled_upload_holds_up_no_other_of_the_same_content(one_node, relay):
    stalled, partial = stall_upload(relay)
    with closing(Relay(one_node)) as other:
        result, passed = run_relayed(other, "run", *PRINT_DIGEST)
    assert (result.stdout, passed < 0.5) == (OUTPUT, True)
    relay.stall_after(math.inf)
    wait_until(lambda: stalled.poll() is not None)
    assert OUTPUT in stalled.output()
    assert (one_node.state / "blobs" / DIGEST[:2] / DIGEST).read_bytes() == DATA
    assert list(partial.parent.iterdir()) == []


@pytest.mark.blob_folder
def test_a_damaged_partial_upload_is_sent_again(one_node, relay):
    client, partial = stall_upload(relay)
    kill(client)
    one_node.restart_coordinator()
    damage(partial)
    assert one_node.muster("run", *PRINT_DIGEST).stdout == OUTPUT


@pytest.mark.blob_folder
def test_a_file_that_changes_during_its_upload_is_named(one_node, relay):
    os.truncate(one_node.work / "data", 30 * SIZE)  # More than any buffer on the way.
    relay.stall_after(SIZE / 8)
    client = start_relayed(relay, "submit", *PRINT_DIGEST)
    wait_until(lambda: relay.passed >= SIZE / 8)
    os.truncate(one_node.work / "data", 0)
    relay.stall_after(math.inf)
    wait_until(lambda: client.poll() is not None)
    assert client.returncode == 1
    assert '"data" changed while it was being uploaded' in client.output()


def test_unchanged_data_is_not_read_again_but_a_hidden_change_is_seen(one_node):
    data = one_node.work / "data"
    data.write_bytes(DATA * 3)

    def submit():
        client = one_node.start("muster", "submit", *PRINT_DIGEST)
        os.waitid(os.P_PID, client.pid, os.WEXITED | os.WNOWAIT)
        was_read = psutil.Process(client.pid).io_counters().read_chars > 3 * SIZE
        job = client.output().split()[-1]
        one_node.finish(job)
        assert one_node.logs(job).split()[0] == hashlib.sha256(data.read_bytes()).hexdigest()
        return was_read

    assert [submit(), submit()] == [True, False]
    before = data.stat()
    damage(data)
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert submit()


@pytest.mark.blob_folder
def test_fetch_resumes_verifies_and_skips_what_is_right(one_node, relay):
    job = one_node.submit("cp data copy; echo 1 > small; chmod 750 small")
    one_node.finish(job)
    fetch, out = ("fetch", job, "--to", "out"), one_node.work / "out"
    partial = out / f".muster-{DIGEST}.part"
    for spoils in (False, True):
        shutil.rmtree(out, ignore_errors=True)
        kill(stall_midway(relay, lambda: start_relayed(relay, *fetch), partial))
        relay.cut()
        assert not (out / "copy").exists()
        if spoils:
            damage(partial)
        assert (run_relayed(relay, *fetch)[1] > 0.5) == spoils
        assert ((out / "copy").read_bytes(), sorted(os.listdir(out))) == (DATA, ["copy", "small"])

    (out / "small").write_text("2\n")
    (out / "small").chmod(0o600)
    assert run_relayed(relay, *fetch, "--force")[1] < 0.05
    assert ((out / "small").read_text(), (out / "small").stat().st_mode & 0o777) == ("1\n", 0o750)

    damage(one_node.state / "blobs" / DIGEST[:2] / DIGEST)
    refused = one_node.muster("fetch", job, "--to", "other", code=1)
    assert 'copy of "copy" is damaged' in refused.stderr
    assert set(os.listdir(one_node.work / "other")) == {"small"}


def test_a_slow_transfer_shows_its_progress_and_a_quick_one_does_not(one_node, relay):
    assert "uploading" not in one_node.muster("submit", "--workdir", "../tmp", "--", "true").stderr
    os.truncate(one_node.work / "data", 16 * SIZE)
    relay.stall_after(1)
    client = start_relayed(relay, "submit", *PRINT_DIGEST)

    def trickle():
        relay.stall_after(1)
        return " of 128 MiB" in client.output()

    wait_until(trickle)
    assert re.search(r"(hash|upload)ing [\d.]+ .iB of 128 MiB \(\d+%\)", client.output())


@pytest.mark.blob_folder
def test_a_node_downloads_content_once_even_across_a_restart(cluster, relay):
    agent = relay.start_agent("a")
    partial = cluster.folder / f"a/files-v1/.muster-{DIGEST}.part"

    def submit_two():
        return [cluster.muster("submit", *PRINT_DIGEST).stdout.strip() for _ in range(2)]

    jobs = stall_midway(relay, submit_two, partial)
    kill(agent)
    relay.cut()
    relay.start_agent("a")
    for job in [*jobs, *submit_two()]:
        cluster.finish(job)
        assert cluster.logs(job) == OUTPUT
    assert cluster.muster("run", "--", "sha256sum", "data").stdout == OUTPUT
    assert 0.2 < relay.passed / SIZE < 0.5


def test_what_a_job_changes_reaches_no_other(cluster, relay):
    relay.start_agent("a")
    cluster.muster("run", "--", "sh", "-c", "echo changed 1<> data")
    relay.stall_after(math.inf)
    line = "stat -c %a data; chmod u+w data; echo changed 1<> data; chmod u-w data"
    assert cluster.muster("run", *PRINT_DIGEST[:3], "sh", "-c", line).stdout == "444\n"
    assert relay.passed / SIZE < 0.05
    assert cluster.muster("run", *PRINT_DIGEST).stdout == OUTPUT


def test_a_full_cache_drops_what_was_used_longest_ago(cluster):
    cluster.start_agent("a", "--cache-size", "2500KiB")
    contents = {name: name.encode() * (1 << 20) for name in "xyz"}
    for name in "xyxz":
        (cluster.work / "data").write_bytes(contents[name])
        cluster.muster("run", *PRINT_DIGEST)
        wait_until(lambda: not any((cluster.folder / "a/attempts").iterdir()))
    kept = {path.read_bytes()[:1] for path in (cluster.folder / "a/files-v1").iterdir()}
    assert kept == {b"x", b"z"}


@pytest.mark.blob_folder
def test_shared_storage_spares_the_copying(cluster, relay):
    shared = cluster.folder / "shared"
    cluster.write("../shared/sets/text/a", "a")
    cluster.restart_coordinator("--shared-dir", shared, "--blob-dir", shared / "blobs")
    relay.start_agent("a")
    line = "realpath text; cat data text/a > out"
    run = (
        "run",
        "--name",
        "j",
        "--set",
        f"inputs=[data, {shared}/sets/text]",
        "--",
        "sh",
        "-c",
        line,
    )
    result, passed = run_relayed(relay, *run)
    assert (result.stdout, passed < 0.05) == (f"{shared}/sets/text\n", True)
    assert run_relayed(relay, "fetch", "j", "--to", "../direct")[1] < 0.05
    assert (cluster.folder / "direct/out").read_bytes() == DATA + b"a"

    (marker,) = shared.glob(".muster-*")
    marker.unlink()  # As on a machine that does not mount it.
    assert run_relayed(relay, "fetch", "j", "--to", "../streamed")[1] > 1
    assert (cluster.folder / "streamed/out").read_bytes() == DATA + b"a"
    assert str(shared) not in cluster.muster(*run).stdout


@pytest.mark.blob_folder
def test_changing_the_blob_folder_strands_nothing(one_node):
    shared = one_node.folder / "shared"
    shared.mkdir()
    jobs = {}
    for text, flags in enumerate(
        [[], ["--shared-dir", shared, "--blob-dir", shared / "blobs"], []]
    ):
        one_node.restart_coordinator(*flags)
        jobs[text] = one_node.submit(f"printf {text} > out")
        one_node.finish(jobs[text])
        shutil.rmtree(one_node.folder / "fetched", ignore_errors=True)
        assert all(one_node.fetch(job) == {"out": b"%d" % text} for text, job in jobs.items())

    def refusal(state, *flags):
        flags = ("--state-dir", state, "--listen", "127.0.0.1:0", *flags)
        return one_node.run("muster-coordinator", *flags, code=None).stderr

    assert "holds another cluster's blobs" in refusal("other", "--blob-dir", shared / "blobs")
    assert "must be a folder" in refusal("other", "--shared-dir", shared / "typo")
    kill(one_node.coordinator)
    (shared / "blobs").rename(shared / "unmounted")
    refused = refusal(one_node.state, *one_node.store_flags())
    assert f"the blob folder {shared}/blobs is gone; mount it" in refused
