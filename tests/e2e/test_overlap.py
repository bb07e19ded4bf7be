"""A large file is hashed, uploaded and fetched by its job's node all at once."""

import hashlib
import math
import os
import queue
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import grpc
import muster
import pytest
from harness import kill, wait_until
from muster import api
from relay import Relay

pytestmark = pytest.mark.blob_folder

SIZE = 48 << 20
PIECE = 1 << 18
DATA = random.Random(2).randbytes(1 << 20) * (SIZE >> 20)
DIGEST = hashlib.sha256(DATA).hexdigest()
RUN = ("run", "--set", "inputs=[data]", "--", "sha256sum", "data")
ENDS = "head -c 3 data; tail -c 3 data"
JOB = api.JobSpec(command={"shell": "true"})
CLIENTS = {"command": ["muster"], "python": [sys.executable, "-m", "muster"]}


@pytest.fixture
def links(cluster):
    """The client's and the node's."""
    (cluster.work / "data").write_bytes(DATA)
    with closing(Relay(cluster)) as of_client, closing(Relay(cluster)) as of_node:
        of_node.start_agent("a")
        yield of_client, of_node


def start(relay, client, *args, config=None):
    env = {"MUSTER_CONFIG": config or relay.config("admin")}
    return relay.cluster.start(*CLIENTS[client], *args, env=env)


def output_of(client):
    wait_until(lambda: client.poll() is not None)
    assert client.returncode == 0, client.output()
    return client.output()


def sizes_in(folder):
    """While files come and go there."""
    sizes = {}
    for entry in os.scandir(folder) if folder.exists() else ():
        try:
            sizes[entry.name] = entry.stat().st_size
        except FileNotFoundError:
            continue
    return sizes


def cached(cluster):
    return sizes_in(cluster.folder / "a/files-v1")


def incoming(cluster):
    return sizes_in(cluster.state / "blobs/incoming")


@contextmanager
def upload_stream(config):
    """Gives a function that sends a message, and the call's future. The block's end ends it."""
    messages = queue.Queue()
    with muster.Client(config=config) as client, ThreadPoolExecutor() as pool:
        call = pool.submit(client._link.upload_once, iter(messages.get, None))
        try:
            yield lambda **fields: messages.put(api.UploadBlobsRequest(**fields)), call
        finally:
            messages.put(None)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_node_fetches_a_file_during_its_upload_and_only_once(cluster, links, client):
    of_client, of_node = links
    of_client.stall_after(SIZE / 2)
    running = start(of_client, client, *RUN, config=of_client.config_of_new_user("ann"))
    wait_until(lambda: sum(cached(cluster).values()) > SIZE / 3)
    assert cluster.json("jobs")["jobs"] == []
    # The node is then still behind when the job comes.
    of_node.stall_after(0)
    of_client.stall_after(math.inf)
    wait_until(lambda: cluster.json("jobs")["jobs"])
    of_node.stall_after(math.inf)
    assert f"{DIGEST}  data" in output_of(running)
    assert max(of_client.passed, of_node.passed) < 0.75 * SIZE
    assert (cached(cluster), incoming(cluster)) == ({DIGEST: SIZE}, {})


@pytest.mark.parametrize("client", CLIENTS)
def test_an_upload_that_began_before_its_digest_was_known_can_go_on(cluster, links, client):
    relay = links[0]
    relay.stall_after(0.9 * SIZE)
    first = start(relay, client, *RUN)
    wait_until(lambda: relay.passed >= 0.9 * SIZE and sum(cached(cluster).values()) > 0.8 * SIZE)
    kill(first)
    relay.cut()
    wait_until(lambda: not cached(cluster) and set(incoming(cluster)) <= {DIGEST})
    kept = incoming(cluster).get(DIGEST, 0)  # Nothing if the hashing was slower than the upload.
    assert f"{DIGEST}  data" in output_of(start(relay, client, *RUN))
    assert relay.passed < 1.05 * SIZE - kept


@pytest.mark.parametrize("client", CLIENTS)
def test_content_that_is_stored_already_leaves_nothing_behind(cluster, links, client):
    output_of(start(links[0], client, *RUN))
    stored = (cluster.state / "blobs" / DIGEST[:2] / DIGEST).stat().st_ino
    (cluster.work / "data").touch()
    assert f"{DIGEST}  data" in output_of(start(links[0], client, *RUN))
    assert (cluster.state / "blobs" / DIGEST[:2] / DIGEST).stat().st_ino == stored
    wait_until(lambda: (cached(cluster), incoming(cluster)) == ({DIGEST: SIZE}, {}))


@pytest.mark.parametrize("client", CLIENTS)
def test_a_file_that_is_rewritten_while_it_is_hashed_reaches_no_job_as_a_mixture(one_node, client):
    size = 8 * SIZE
    with (one_node.work / "data").open("wb", buffering=0) as file:

        def mark_both_ends(word):
            for offset in (0, size - len(word)):
                os.pwrite(file.fileno(), word, offset)

        mark_both_ends(b"old")
        running = one_node.start(*CLIENTS[client], *RUN[:4], "sh", "-c", ENDS)
        while not any(incoming(one_node).values()) and running.poll() is None:
            continue
        mark_both_ends(b"new")
    wait_until(lambda: running.poll() is not None)
    said = ("changed while it was being uploaded", "oldold", "newnew")
    assert any(text in running.output() for text in said), running.output()


@pytest.mark.parametrize("client", CLIENTS)
def test_a_file_over_the_users_limit_is_refused_at_once(cluster, links, client):
    cluster.restart_coordinator(
        "--config", cluster.write("../c.yaml", "limits: {upload_size: 40MiB}")
    )
    running = start(links[0], client, *RUN, config=links[0].config_of_new_user("ann"))
    wait_until(lambda: running.poll() is not None)
    assert "you have 0 B and are sending at least 48 MiB" in running.output()
    assert not incoming(cluster)


@pytest.mark.parametrize("ending", ["cut off", "wrong digest", "named", "whole"])
def test_pieces_may_come_before_their_digest(one_node, ending):
    content = DATA[: 3 * PIECE]
    digest = hashlib.sha256(content).hexdigest()
    with upload_stream(one_node.add_user("ann")[1]) as (send, call):
        send(job=JOB)
        send(chunk={"data": content[:PIECE], "size_bytes": SIZE})
        wait_until(lambda: list(cached(one_node).values()) == [PIECE])
        if ending == "named":
            send(chunk={"digest": digest, "data": content[PIECE : 2 * PIECE]})
        elif ending != "cut off":
            named = digest if ending == "whole" else DIGEST
            send(chunk={"digest": named, "data": content[PIECE:], "last": True})
    codes = {"whole": None, "wrong digest": grpc.StatusCode.DATA_LOSS}
    assert (call.exception() and call.exception().code()) == codes.get(
        ending, grpc.StatusCode.INVALID_ARGUMENT
    )
    assert incoming(one_node) == ({digest: 2 * PIECE} if ending == "named" else {})
    assert (digest in one_node.blob_digests()) == (ending == "whole")
    wait_until(lambda: cached(one_node) == ({digest: len(content)} if ending == "whole" else {}))


def test_naming_anothers_digest_brings_none_of_its_content_to_a_node(cluster):
    (cluster.work / "data").write_bytes(DATA)
    job = cluster.muster("submit", "--wait-for-hardware", *RUN[1:]).stdout.strip()
    cluster.muster("stop", job)
    cluster.start_agent("a")
    with upload_stream(cluster.add_user("ann")[1]) as (send, _):
        send(job=JOB)
        send(chunk={"digest": DIGEST, "data": b"x" * PIECE, "size_bytes": SIZE})
        wait_until(lambda: list(cached(cluster).values()) == [PIECE])
        (name,) = cached(cluster)
        assert (cluster.folder / "a/files-v1" / name).read_bytes() == b"x" * PIECE
    wait_until(lambda: not cached(cluster))


def test_a_node_takes_no_more_than_the_size_that_was_given(one_node):
    with upload_stream(one_node.state / "admin.yaml") as (send, _):
        send(job=JOB)
        for start in range(0, SIZE, PIECE):
            send(chunk={"data": DATA[start : start + PIECE], "size_bytes": SIZE - 1})
        wait_until(lambda: "larger than its sender said" in one_node.agents["a"].output())
        assert not cached(one_node)


def test_a_jobs_large_result_arrives_whole(one_node):
    (one_node.work / "data").write_bytes(DATA)
    job = one_node.submit("cat data data > twice")
    one_node.finish(job)
    assert one_node.fetch(job) == {"twice": DATA * 2}
    assert not incoming(one_node)
