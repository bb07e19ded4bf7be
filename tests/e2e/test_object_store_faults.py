"""The faults that S3's documentation tells its clients to expect."""

import collections
import re
import threading
from contextlib import closing

import muster
import pytest
from bucket_cluster import LARGE, MEDIUM, PART, REVERSE, BucketCluster, digest_of, is_signed
from harness import TIMEOUT, kill, wait_until
from relay import Relay
from s3_proxy import HANG_UP, Reply, refusal

DETOUR = "files go through the coordinator"


@pytest.fixture
def site(tmp_path, s3, store):
    with closing(BucketCluster(tmp_path, s3, store)) as made:
        made.start_coordinator()
        made.start_agent("a")
        yield made


@pytest.fixture(params=["command", pytest.param("python", marks=pytest.mark.slow)])
def round_trip(request, site, monkeypatch, caplog):
    """Sends content through a job and back, and returns what the client has said."""

    def with_command(content):
        submitted = site.reverse(content)
        job = submitted.stdout.strip()
        site.finish(job)
        fetched = site.muster("fetch", job, "--to", "got")
        assert (site.work / "got/out").read_bytes() == content[::-1]
        return submitted.stderr + fetched.stderr

    def with_python(content):
        monkeypatch.setenv("HOME", site.env["HOME"])
        monkeypatch.chdir(site.work)
        (site.work / "data").write_bytes(content)
        with muster.Client(config=site.state / "admin.yaml") as client:
            job = client.submit({"command": REVERSE, "inputs": ["data"]})
            job.wait(check=True)
            job.fetch("got")
        assert (site.work / "got/out").read_bytes() == content[::-1]
        return caplog.text

    return with_command if request.param == "command" else with_python


def spoil_first(times, spoil):
    """Of each kind of request, for each object and part."""
    seen = collections.Counter()

    def interfere(request):
        query = request.query
        kind = (request.method, request.key, query.get("partNumber"), request.headers["Range"])
        kind += ("uploads" in query, query.get("prefix"), is_signed(request))
        seen[kind] += 1
        return spoil(request) if seen[kind] <= times else None

    return interfere


def test_throttling_only_slows_a_job_down(site, round_trip):
    site.proxy.interfere = spoil_first(2, lambda request: refusal(503, "SlowDown"))
    assert "object store" not in round_trip(LARGE)
    assert DETOUR not in site.agents["a"].output()


def test_broken_requests_are_made_again(site, round_trip):
    def spoil(request):
        if request.method == "POST" and "uploadId" in request.query:
            # S3 sends its status before it has joined the parts.
            return Reply(200, refusal(500, "InternalError").body)
        if not request.is_download:
            return HANG_UP
        reply = site.proxy.forward(request)
        reply.cut_after = len(reply.body) // 2
        return reply

    site.proxy.interfere = spoil_first(1, spoil)
    assert "object store" not in round_trip(LARGE)
    assert site.stored(LARGE) == LARGE


def test_bytes_that_change_on_their_way_never_count(site, round_trip):
    def spoil(request):
        if request.key not in map(site.key_of, (MEDIUM, MEDIUM[::-1])):
            return None
        request.body = request.body[::-1]
        reply = site.proxy.forward(request)
        reply.body = reply.body[::-1] if request.is_download else reply.body
        return reply

    site.proxy.interfere = spoil_first(1, spoil)
    round_trip(MEDIUM)
    assert (site.stored(MEDIUM), site.objects("damaged")) == (MEDIUM, {})


def test_a_machine_that_cannot_reach_the_store_goes_through_the_coordinator(site, round_trip):
    site.proxy.interfere = lambda request: HANG_UP if is_signed(request) else None
    said = round_trip(LARGE)
    for text in (said, site.agents["a"].output()):
        assert re.search(f"store at {site.proxy.endpoint} did not answer .*; {DETOUR}", text)
        assert "X-Amz" not in text


def test_every_page_of_a_listing_counts(site):
    for number in range(60):
        site.write(f"data/{number}", f"file {number}")
    count = ("run", "--set", "inputs=[data]", "--", "sh", "-c", "cat data/* | wc -c")
    printed = site.muster(*count).stdout
    kill(site.coordinator)

    def one_key_a_page(request):
        if not request.query.get("prefix", "").startswith(f"{site.prefix}/blobs/"):
            return None
        page = {"continuation-token": "ContinuationToken", "prefix": "Prefix"}
        asked = {page[name]: value for name, value in request.query.items() if name in page}
        if request.query.get("list-type") != "2":
            return None
        signed = {"Bucket": site.bucket, "MaxKeys": 1, **asked}
        request.target = site.s3.client.generate_presigned_url("list_objects_v2", signed)
        request.target = request.target.removeprefix(site.s3.endpoint)
        request.headers = {}
        return site.proxy.forward(request)

    site.proxy.interfere = one_key_a_page
    site.proxy.take_requests()
    site.start_coordinator()
    assert site.muster(*count).stdout == printed
    requests = site.proxy.take_requests()
    assert sum("continuation-token" in request.query for request in requests) > 40
    inputs = {site.key_of(path.read_bytes()) for path in (site.work / "data").iterdir()}
    assert not inputs & {request.key for request in requests if request.method == "PUT"}


def cut_off_upload(site):
    """The store gets all parts but the last."""
    is_over = threading.Event()
    arrived = []

    def hold_last_part(request):
        if request.query.get("partNumber") == "3":
            is_over.wait(TIMEOUT)
            return HANG_UP
        reply = site.proxy.forward(request)
        arrived.extend([request] if "partNumber" in request.query else [])
        return reply

    site.proxy.interfere = hold_last_part
    (site.work / "data").write_bytes(LARGE)
    client = site.start("muster", "submit", "--set", "inputs=[data]", "--", "true")
    wait_until(lambda: len(arrived) == 2)
    kill(client)
    site.proxy.interfere = lambda request: None
    is_over.set()
    assert site.stored(LARGE) is None


def parts_sent(site):
    requests = (r for r in site.proxy.take_requests() if r.key == site.key_of(LARGE))
    return [r.query["partNumber"] for r in requests if r.method == "PUT"]


def test_an_upload_that_was_cut_off_sends_only_the_parts_that_are_missing(site, round_trip):
    cut_off_upload(site)
    site.proxy.take_requests()
    round_trip(LARGE)
    assert parts_sent(site) == ["3"]
    assert not site.open_uploads()


def test_a_stream_that_was_cut_off_goes_on_after_its_last_part(site):
    (site.work / "data").write_bytes(LARGE)
    with closing(Relay(site)) as relay:
        ada = relay.config_of_new_user("ada")
        relay.stall_after(1.5 * PART)
        flags = ("--config", ada, "--set", "inputs=[data]")
        client = site.start("muster", "run", *flags, "--", "sha256sum", "data")
        wait_until(lambda: any("partNumber" in request.query for request in site.proxy.requests))
        kill(client)
        relay.cut()
        with muster.Client(config=ada) as python:
            asked = muster.api.FindMissingBlobsRequest(digests=[digest_of(LARGE)])
            wait_until(
                lambda: python._link.call(asked, muster.api.FindMissingBlobsResponse).partial_bytes
            )
        site.check_reversed(site.reverse(LARGE, "--config", ada), LARGE)
    assert sorted(parts_sent(site)) == ["1", "2", "3"]


@pytest.mark.slow
def test_a_deletion_that_is_throttled_or_not_answered_is_made_good(site):
    job = site.check_reversed(site.reverse(MEDIUM), MEDIUM)
    deletions = []

    def spoil(request):
        if "delete" not in request.query:
            return None
        deletions.append(request)
        if len(deletions) == 1:
            return refusal(503, "SlowDown")
        site.proxy.forward(request)
        return HANG_UP

    site.proxy.interfere = spoil
    site.muster("rm", job)
    wait_until(lambda: digest_of(MEDIUM[::-1]) not in site.blob_digests())
    site.check_reversed(site.reverse(MEDIUM), MEDIUM)


def test_an_upload_that_nobody_can_finish_is_aborted(site):
    cut_off_upload(site)
    assert site.open_uploads()
    site.restart_coordinator()
    wait_until(lambda: not site.open_uploads())
    site.check_reversed(site.reverse(LARGE), LARGE)


@pytest.mark.slow
def test_a_file_that_changes_within_its_upload_is_not_stored(site):
    content = LARGE * 5

    def change_the_end(request):
        if request.query.get("partNumber") == "1":
            with (site.work / "data").open("r+b") as file:
                file.seek(len(content) - 7)
                file.write(b"changed")

    site.proxy.interfere = change_the_end
    (site.work / "data").write_bytes(content)
    refused = site.muster("submit", "--set", "inputs=[data]", "--", "true", code=None)
    assert "changed while it was being uploaded" in refused.stderr
    assert site.stored(content) is None


@pytest.mark.parametrize("answer", [HANG_UP, refusal(404, "NoSuchBucket")], ids=["silent", "404"])
def test_an_outage_loses_nothing(site, answer):
    done = site.check_reversed(site.reverse(MEDIUM), MEDIUM)
    gate = site.gate()
    running = site.submit(f"echo before; {gate.wait}; echo during; head -c 99999 /dev/zero > made")
    site.await_output(running, "before")
    site.proxy.interfere = lambda request: answer
    gate.open()
    site.await_output(running, "during")
    fetch = site.start("muster", "fetch", done, "--to", "got")
    wait_until(lambda: "the object store fails" in fetch.output())
    wait_until(lambda: any(request.method == "PUT" for request in site.proxy.take_requests()))
    assert site.status(running)["state"] != "succeeded"
    site.proxy.interfere = lambda request: None
    assert len(site.finish(running)["attempts"]) == 1
    assert site.fetch(running) == {"made": bytes(99999)}
    assert fetch.wait(TIMEOUT) == 0
    assert (site.work / "got/out").read_bytes() == MEDIUM[::-1]


def test_a_coordinator_that_starts_in_an_outage_waits_for_its_end(site):
    done = site.check_reversed(site.reverse(MEDIUM), MEDIUM)
    kill(site.coordinator)
    site.proxy.interfere = lambda request: HANG_UP
    flags = ("--state-dir", site.state, "--listen", site.address, *site.store_flags())
    waiting = site.start_and_await("the object store fails", "muster-coordinator", *flags)
    site.proxy.interfere = lambda request: None
    wait_until(lambda: "listening on" in waiting.output())
    assert site.fetch(done, "--all")["out"] == MEDIUM[::-1]
