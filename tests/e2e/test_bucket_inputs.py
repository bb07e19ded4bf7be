"""`inputs` in buckets, against a real S3 server."""

import hashlib
import itertools
import json
import os
import random
import ssl
import subprocess
import sys
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import muster
import psutil
import pytest
import sdk_client
from bucket_jobs import KEYS, Bucket, bucket_with_keys, cause_of_failure, set_secrets
from harness import BIN, SAMPLE_TEXT, TIMEOUT, kill, wait_until
from s3_proxy import HANG_UP, Reply, refusal
from s3_server import SECRET_KEY

PART = 8 << 20
HASH_FILES = "find -L . -type f -exec sha256sum -z {} +"


@pytest.fixture
def bucket(cluster, s3):
    yield from bucket_with_keys(cluster, s3)


@pytest.fixture
def client(cluster, monkeypatch):
    yield from sdk_client.connect(cluster, monkeypatch)


def digests(files):
    return {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}


def files_seen(cluster, *flags, then=":"):
    """The digests of the files that a job finds in its workdir, by path."""
    line = f"{HASH_FILES} > $MUSTER_OUTPUT_DIR/seen && {then}"
    job = cluster.submit(line, *flags)
    cluster.finish(job)
    fetched = cluster.fetch(job)
    assert list(fetched) == ["seen"]
    entries = fetched["seen"].decode().split("\0")[:-1]
    return {entry[68:]: entry[:64] for entry in entries}


def listing_of(objects):
    """For keys that S3 allows, and the test's server cannot hold."""
    entries = "".join(
        f"<Contents><Key>{urllib.parse.quote_plus(key, '/')}</Key><Size>{len(content)}</Size>"
        '<ETag>"1"</ETag></Contents>'
        for key, content in objects.items()
    )
    body = f"<ListBucketResult><Name>b</Name><EncodingType>url</EncodingType>{entries}"

    def answer(request):
        if request.is_listing:
            return Reply(body=f"{body}</ListBucketResult>".encode())
        return (
            Reply(body=objects[request.key])
            if request.key in objects
            else refusal(404, "NoSuchKey")
        )

    return answer


def test_a_prefix_arrives_whole_and_is_downloaded_once(one_node, bucket):
    data = {
        "data/large": random.Random(1).randbytes(2 * PART + 5),
        "data/medium": bytes(100_000),
        "data/empty": b"",
        "data/deep/er/error.xml": b"<Error><Code>InternalError</Code></Error>",
        "data/a b+c%20=&?#:@,$*.txt": b"signs",
        "data/größe/数据": b"letters",
        "data/$(touch x) 'q'": b"shell",
    }
    others = {"data2/no": b"no", "data.txt": b"no", "data/hollow/": b"", "one/model.bin": b"one"}
    bucket.write(data | others)
    one_node.write("local/file", "mine")
    inputs = f"inputs=[{bucket.url}/data, local, {bucket.url}/one/model.bin]"
    flags = (*bucket.flags, "--set", inputs)
    expected = data | {"local/file": b"mine", "model.bin": b"one"}

    checks = '[ -d data/hollow ] && [ "$(stat -c %a data/medium)" = 444 ]'
    assert files_seen(one_node, *flags, then=checks) == digests(expected)
    ranges = [
        request.headers["Range"]
        for request in bucket.take_requests()
        if request.key == "data/large"
    ]
    assert sorted(ranges) == sorted(
        [f"bytes=0-{PART - 1}", f"bytes={PART}-{2 * PART - 1}", f"bytes={2 * PART}-{2 * PART + 4}"]
    )

    kill(one_node.agents["a"])
    one_node.start_agent("a")
    assert files_seen(one_node, *flags) == digests(expected)
    assert bucket.take_downloads() == []

    changes = {"data/medium": b"\1" * 100_000, "data/new": b"new"}
    bucket.write(changes)
    bucket.s3.client.delete_object(Bucket=bucket.name, Key="data/large")
    del expected["data/large"]
    assert files_seen(one_node, *flags) == digests(expected | changes)
    assert bucket.take_downloads() == sorted(changes)


def test_a_long_listing_survives_throttling_and_broken_connections(one_node, bucket):
    data = {f"data/{number % 7}/{number}": b"" for number in range(1100)}
    data |= {f"data/{number % 7}/{number}": b"%d" % number for number in range(0, 1100, 20)}
    data["data/large"] = random.Random(2).randbytes(PART + 1)
    bucket.write({"first": bytes(4096)})  # Until the bucket has a volume, writes must not overlap.
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda item: bucket.write(dict([item])), data.items()))
    faults = itertools.cycle([refusal(503, "SlowDown"), HANG_UP, refusal(500, "InternalError")])
    spoiled = set()

    def spoil_once(request):
        name = (request.target, request.headers["Range"])
        if name in spoiled or not (request.is_listing or request.key.endswith(("00", "large"))):
            return None
        spoiled.add(name)
        if request.key != "data/large":
            return next(faults)
        reply = bucket.forward(request)
        reply.cut_after = len(reply.body) // 2
        return reply

    bucket.interfere = spoil_once
    assert files_seen(one_node, *bucket.flags, "--input", f"{bucket.url}/data/") == digests(data)
    assert any("continuation-token" in target for target, _ in spoiled)


@pytest.mark.slow
def test_a_listing_is_given_up_at_the_limit(one_node, bucket):
    def endless(request):
        page = int(request.query.get("continuation-token", 0))
        entries = "".join(f"<Contents><Key>{page}/{n}</Key></Contents>" for n in range(10_000))
        more = f"<NextContinuationToken>{page + 1}</NextContinuationToken>"
        body = f"<Name>b</Name><IsTruncated>true</IsTruncated>{more}{entries}"
        return Reply(body=f"<ListBucketResult>{body}</ListBucketResult>".encode())

    bucket.interfere = endless
    said = cause_of_failure(one_node, *bucket.flags, "--input", bucket.url)
    assert "past the limit of 2000000 objects" in said


def test_objects_and_parts_are_downloaded_side_by_side(one_node, bucket):
    bucket.write({"data/large": bytes(2 * PART), "data/x": b"x", "data/y": b"y"})
    together = threading.Barrier(4, timeout=TIMEOUT)

    def hold(request):
        if request.is_download:
            together.wait()

    bucket.interfere = hold
    assert len(files_seen(one_node, *bucket.flags, "--input", f"{bucket.url}/data")) == 3
    assert not together.broken


def test_a_job_waits_out_an_outage_says_so_and_can_be_stopped(one_node, bucket):
    bucket.write({"data/x": b"x"})
    bucket.interfere = lambda request: HANG_UP
    flags = (*bucket.flags, "--input", f"{bucket.url}/data")
    stopped = one_node.submit("true", *flags)
    wait_until(lambda: "the store did not answer" in one_node.status(stopped)["state_reason"])

    children = psutil.Process(one_node.agents["a"].pid).children()
    (program,) = [child for child in children if child.name() == "muster-s3"]
    assert SECRET_KEY not in str((program.cmdline(), program.environ()))
    one_node.muster("stop", stopped)
    assert one_node.finish(stopped, code=1)["state"] == "stopped"
    assert not program.is_running()

    patient = one_node.submit("cat data/x", *flags)
    wait_until(lambda: "trying its bucket again" in one_node.status(patient)["state_reason"])
    bucket.interfere = lambda request: None
    assert len(one_node.finish(patient)["attempts"]) == 1
    assert one_node.logs(patient).strip() == "x"
    assert SECRET_KEY not in one_node.agents["a"].output() + one_node.coordinator.output()


def test_each_failure_names_its_cause_and_fix(one_node, bucket):
    bucket.write({"data/x": b"x", "hollow/": b""})

    def cause(path, *flags):
        return cause_of_failure(one_node, *(flags or bucket.flags), "--input", path)

    data = f"{bucket.url}/data"
    assert "has no bucket no-such-bucket" in cause("s3://no-such-bucket/data")
    for empty in ("dat", "data/*", "hollow", "data/x/"):
        assert "it holds no data" in cause(f"{bucket.url}/{empty}")
    assert "the bucket is not public" in cause(data, *bucket.anonymous)
    assert "AWS_REGION must be" in cause(data, *bucket.flags, "--env", "AWS_REGION=a.b/c")
    assert "AWS_ENDPOINT_URL must be" in cause(data, "--env", "AWS_ENDPOINT_URL=127.0.0.1")

    twice = (*bucket.flags, "--env", "AWS_MAX_ATTEMPTS=2")
    for reply, words in [
        (HANG_UP, "in 2 tries; check AWS_ENDPOINT_URL"),
        (refusal(503, "SlowDown"), "503 SlowDown, in 2 tries"),
        (refusal(400, "ExpiredToken"), "renew AWS_SESSION_TOKEN"),
        (refusal(403, "AccessDenied"), "the permission s3:ListBucket"),
        (Reply(body=b"<html><p>Log in</p></html>"), "names an S3 server"),
    ]:
        bucket.interfere = lambda request, reply=reply: reply
        assert words in cause(data, *twice)

    bucket.interfere = lambda request: None
    set_secrets(one_node, {"AWS_SECRET_ACCESS_KEY": "a-wrong-secret-key"})
    assert "does not take the job's keys" in cause(data)
    assert one_node.nodes()["a"]["state"] == "ready"


def test_what_could_never_work_is_refused_at_submit(one_node, bucket):
    def refused(*flags):
        return one_node.muster("submit", *flags, "--", "true", code=2).stderr

    said = refused("--input", "s3://id:hunter2@bucket/data")
    assert "credentials go in `secrets`" in said
    assert "hunter2" not in said
    assert "`..`" in refused("--input", "s3://bucket/a/../b")
    assert "overlaps" in refused("--input", "s3://one/data", "--input", "s3://two/data")
    assert "half a key" in refused("--input", "s3://one/data", "--secret", "AWS_ACCESS_KEY_ID")
    assert "give s3://BUCKET/PREFIX" in refused("--input", "gs://one/data")
    assert "needs your keys" in refused("--outputs-to", "s3://bucket/runs")
    assert "must be s3://BUCKET/PREFIX" in refused(*bucket.flags, "--outputs-to", "runs")
    one_node.write("data/own", "own")
    assert "collide with its own" in refused("--input", "s3://bucket/data")


def test_odd_keys_stay_inside_the_input_or_are_refused(one_node, bucket):
    flags = (*bucket.flags, "--input", f"{bucket.url}/data/")
    odd = {"data//lead": b"1", "data/a//b": b"2", "data/a": b"", "data/line\nend\1": b"3"}
    bucket.interfere = listing_of(odd | {"data/a/": b"", "data/": b""})
    expected = {"data/lead": b"1", "data/a/b": b"2", "data/line\nend\1": b"3"}
    assert files_seen(one_node, *flags) == digests(expected)

    for objects, words in [
        ({"data/../../escaped": b"x"}, '"data/../../escaped" has `.`, `..`'),
        ({"data/a": b"x", "data/a-b": b"x", "data/a/b": b"y"}, 'the same path as "data/a/b"'),
        ({"data/a/b": b"x", "data/a//b": b""}, "needs the same path"),
        ({"data/a/": b"x"}, "names a folder, but has content"),
        ({"data/" + "n" * 256: b"x"}, "more than 255 bytes"),
    ]:
        bucket.interfere = listing_of(objects)
        assert words in cause_of_failure(one_node, *flags)
    assert not list(one_node.folder.rglob("escaped"))

    both = listing_of({"data/x": b"x"})
    bucket.interfere = lambda request: Reply(body=b"x") if request.key == "data" else both(request)
    said = cause_of_failure(one_node, *bucket.flags, "--input", f"{bucket.url}/data")
    assert "both an object and a prefix" in said


def test_the_cache_gives_nothing_that_the_jobs_own_keys_cannot_read(cluster, bucket):
    home = cluster.folder / "home" / ".aws"
    home.mkdir()
    lines = (f"{name.lower()} = {value}" for name, value in KEYS.items())
    (home / "credentials").write_text("[default]\n" + "\n".join(lines))
    cluster.start_agent("a", "--inherit-env", env=KEYS)
    bucket.write({"data/x": b"private"})
    wanted = ("--input", f"{bucket.url}/data/")
    listings = []

    def let_anyone_list(request):
        if request.is_listing and not listings:
            listings.append(bucket.forward(request))
        return listings[0] if request.is_listing else None

    bucket.interfere = let_anyone_list
    assert files_seen(cluster, *bucket.flags, *wanted) == digests({"data/x": b"private"})
    bucket.take_requests()

    assert "not public" in cause_of_failure(cluster, *bucket.anonymous, *wanted)
    eve = cluster.add_user("eve")
    assert "not public" in cause_of_failure(cluster, *eve, *bucket.anonymous, *wanted)
    assert not any("Authorization" in request.headers for request in bucket.take_requests())

    bucket.interfere = lambda request: let_anyone_list(request) or refusal(403, "AccessDenied")
    assert "s3:GetObject" in cause_of_failure(cluster, *bucket.flags, *wanted)


def test_a_public_bucket_needs_no_keys_and_shares_the_cache_with_them(one_node, bucket):
    bucket.write({"x": b"public"})
    arn = f"arn:aws:s3:::{bucket.name}"
    rule = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    policy = {"Version": "2012-10-17", "Statement": [{**rule, "Resource": [arn, f"{arn}/*"]}]}
    bucket.s3.client.put_bucket_policy(Bucket=bucket.name, Policy=json.dumps(policy))
    expected = digests({f"{bucket.name}/x": b"public"})
    assert files_seen(one_node, *bucket.anonymous, "--input", bucket.url) == expected
    bucket.take_requests()
    assert files_seen(one_node, *bucket.flags, "--input", bucket.url) == expected
    downloads = [request for request in bucket.take_requests() if request.is_download]
    assert [request.headers["Range"] for request in downloads] == ["bytes=0-0"]


def test_one_object_needs_no_listing_and_its_region_is_found(one_node, bucket):
    bucket.write({"model.bin": b"weights"})

    def elsewhere(request):
        if "/eu-west-1/" not in request.headers["Authorization"]:
            return refusal(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-1"})
        return refusal(403, "AccessDenied") if request.is_listing else None

    bucket.interfere = elsewhere
    seen = files_seen(one_node, *bucket.flags, "--input", f"{bucket.url}/model.bin")
    assert seen == digests({"model.bin": b"weights"})


def test_a_stores_certificate_is_checked(one_node, bucket, tmp_path):
    bucket.write({"data/large": bytes(PART + 1)})
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=store -addext subjectAltName=IP:127.0.0.1"
    )
    files = ("-keyout", key, "-out", certificate)
    one_node.run(Path(sys.executable).with_name("openssl"), *request.split(), *files)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    bucket.server.socket = context.wrap_socket(bucket.server.socket, server_side=True)
    secure = f"AWS_ENDPOINT_URL={bucket.endpoint.replace('http', 'https')}"
    flags = (*bucket.flags, "--env", secure, "--input", f"{bucket.url}/data")
    assert "not trusted; set AWS_CA_BUNDLE" in cause_of_failure(one_node, *flags)
    flags += ("--env", f"AWS_CA_BUNDLE={certificate}", "--outputs-to", f"{bucket.url}/out")
    one_node.finish(one_node.submit("cp data/large copy", *flags))
    assert list(bucket.read("out/").values()) == [bytes(PART + 1)]


def test_an_object_that_changes_between_its_parts_is_never_mixed(one_node, bucket):
    old, new = b"o" * (PART + 1), b"n" * (PART + 1)
    bucket.write({"data/large": old})
    has_changed = threading.Event()

    def change_after_first_part(request):
        if not request.is_download or has_changed.is_set():
            return None
        if not request.headers["Range"].startswith("bytes=0-"):
            assert has_changed.wait(TIMEOUT)
            return None
        reply = bucket.forward(request)
        bucket.write({"data/large": new})
        has_changed.set()
        return reply

    bucket.interfere = change_after_first_part
    seen = files_seen(one_node, *bucket.flags, "--input", f"{bucket.url}/data")
    assert seen == digests({"data/large": new})


def test_a_gang_never_starts_with_differing_data(two_nodes, bucket):
    bucket.write({"data/x": b"x"})
    flags = (*bucket.flags, "--nodes", "2", "--input", f"{bucket.url}/data/")
    lock, listings = threading.Lock(), itertools.count()

    def grow(request):
        with lock:
            if request.is_listing:
                bucket.write({f"data/{next(listings)}": b"more"})
                return bucket.forward(request)
        return None

    bucket.interfere = grow
    assert "changed while the job's nodes read it" in cause_of_failure(two_nodes, *flags)
    bucket.interfere = lambda request: None
    job = two_nodes.submit("echo $(ls data)", *flags)
    two_nodes.finish(job)
    assert two_nodes.logs(job).count("0 1 x") == 2


def test_a_job_does_not_resume_with_other_data_unasked(one_node, bucket):
    bucket.write({"data/x": b"old"})
    gate = one_node.gate()
    line = (
        f"cat data/x >> seen; echo ran; [ $MUSTER_ATTEMPT != 2 ] || {gate.wait}; grep -q new seen"
    )
    job = one_node.submit(line, *bucket.flags, "--restarts", "9", "--input", f"{bucket.url}/data")
    one_node.await_output(job, "ran", 2)
    bucket.write({"data/x": b"new"})
    gate.open()
    status = one_node.finish(job, code=1)
    assert len(status["attempts"]) == 3
    assert f"{bucket.url}/data has changed since attempt 1" in status["root_cause"]["message"]

    advice = status["root_cause"]["next_step"].split("`")[1].split()
    resumed = one_node.muster(*advice[1:]).stdout.strip()
    one_node.finish(resumed)
    assert one_node.fetch(resumed) == {"seen": b"oldoldnew"}


def test_a_sweep_shares_one_download_and_setup_notices_new_data(one_node, bucket):
    bucket.write({"a/data/x": b"a", "b/data/x": b"b"})
    job = {
        "command": "cat data/x $MUSTER_SETUP_DIR/copy > seen",
        "setup": "cp data/x $MUSTER_SETUP_DIR/copy",
        "inputs": f"{bucket.url}/$SET/data",
        "sweep": {"SET": ["a", "b"], "SEED": [1, 2]},
    }
    one_node.write("job.yaml", job)

    def seen():
        sweep = one_node.muster("submit", "job.yaml", *bucket.flags).stdout.strip()
        one_node.muster("wait", sweep)
        return sorted(one_node.fetch(sweep).values())

    assert seen() == [b"aa", b"aa", b"bb", b"bb"]
    assert bucket.take_downloads() == ["a/data/x", "b/data/x"]
    bucket.write({"b/data/x": b"c"})
    assert seen() == [b"aa", b"aa", b"cc", b"cc"]


@pytest.mark.slow
def test_what_was_downloaded_is_collected_like_other_inputs(cluster, bucket):
    cluster.start_agent("a", "--retention", "1s")
    bucket.write({"data/x": bytes(100_000)})
    flags = (*bucket.flags, "--input", f"{bucket.url}/data")
    files_seen(cluster, *flags)
    state = cluster.folder / "a"
    content = hashlib.sha256(bytes(100_000)).hexdigest()
    wait_until(
        lambda: not (state / "files-v1" / content).exists() and not os.listdir(state / "buckets-v1")
    )
    files_seen(cluster, *flags)
    assert bucket.take_downloads() == ["data/x", "data/x"]


def test_the_python_sdk_and_its_command_take_buckets(one_node, bucket, client):
    bucket.write({"data/x": b"far"})
    one_node.write("near", "near")
    job = client.submit(
        {
            "command": "cat data/x near > both",
            "inputs": [f"{bucket.url}/data", "near"],
            "outputs_to": f"{bucket.url}/runs",
            "secrets": list(KEYS),
            "env": {"AWS_ENDPOINT_URL": bucket.endpoint},
        }
    )
    job.wait(check=True)
    assert job.status().delivered_to == f"{bucket.url}/runs/{job.name}-{job.id}/"
    assert bucket.read(f"runs/{job.name}-{job.id}/") == {"both": b"farnear"}

    flags = (
        "--input",
        f"{bucket.url}/data",
        "--input",
        "near",
        "--outputs-to",
        f"{bucket.url}/cli",
    )
    command = (
        "-m",
        "muster",
        "run",
        *bucket.flags,
        *flags,
        "--",
        "sh",
        "-c",
        "cat data/x near > 2",
    )
    one_node.run(sys.executable, *command, env={"PYTHONPATH": Path(muster.__file__).parents[1]})
    assert list(bucket.read("cli/").values()) == [b"farnear"]


def test_a_run_without_a_cluster_links_the_input_and_leaves_nothing(machine, s3):
    with closing(Bucket(s3)) as bucket:
        bucket.write({"data/x": b"far"})
        flags = (
            *bucket.flags,
            "--input",
            f"{bucket.url}/data",
            "--outputs-to",
            f"{bucket.url}/out",
        )
        words = ("run", *flags, "--", "sh", "-c", "cp data/x $MUSTER_OUTPUT_DIR")
        machine.muster(*words, env=KEYS)
        assert list(bucket.read("out/").values()) == [b"far"]
        assert os.listdir(machine.work) == ["muster-output"]
        machine.write("data/own", "own")
        assert "collide with its own" in machine.muster(*words, env=KEYS, code=1).stderr
        assert os.listdir(machine.work / "data") == ["own"]


@pytest.mark.slow
def test_the_trainer_reads_its_data_from_a_bucket(one_node, bucket, client):
    bucket.write({"corpus/sample.txt": SAMPLE_TEXT.read_bytes()})
    job = {
        "trainer": {"data": "corpus/sample.txt", "steps": 2},
        "inputs": f"{bucket.url}/corpus",
        "secrets": list(KEYS),
        "env": {"AWS_ENDPOINT_URL": bucket.endpoint},
    }
    one_node.write("job.yaml", job)
    assert "the node will check the data" in one_node.muster("run", "job.yaml").stderr
    client.submit(job).wait(check=True)


def test_only_one_program_carries_the_aws_sdk():
    def links_it(program):
        return "libaws" in subprocess.check_output(["ldd", BIN / program], text=True)

    assert [links_it(name) for name in ("muster", "muster-agent", "muster-s3")] == [
        False,
        False,
        True,
    ]
