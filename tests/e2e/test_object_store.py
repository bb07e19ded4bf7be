"""With --blob-store, files pass the coordinator by, and nobody gains by that what is not theirs."""

import hashlib
import http.client
import subprocess
import urllib.parse
from contextlib import closing

import muster
import psutil
import pytest
from bucket_cluster import (
    LARGE,
    MEDIUM,
    REVERSE,
    BucketCluster,
    check_as_amazon,
    digest_of,
    is_signed,
)
from harness import kill, wait_until
from muster import api
from relay import Relay
from s3_proxy import HANG_UP
from s3_server import SECRET_KEY


@pytest.fixture
def site(tmp_path, s3, store):
    with closing(BucketCluster(tmp_path, s3, store)) as made:
        yield made


def calls_of(config):
    """Makes any call with this connection file."""
    return closing(muster.Client(config=config))


def call(client, request, response):
    return client._link.call(request, response)


def put(signed, body, **other_headers):
    url = urllib.parse.urlsplit(signed.url)
    with closing(http.client.HTTPConnection(url.netloc)) as connection:
        headers = {**signed.headers, "content-length": len(body), **other_headers}
        connection.request("PUT", f"{url.path}?{url.query}", body, headers)
        return connection.getresponse().status


def sign(client, content, **fields):
    request = api.SignUploadRequest(digest=digest_of(content), size_bytes=len(content), **fields)
    return call(client, request, api.SignUploadResponse)


def finishes(client, content):
    request = api.FinishUploadsRequest(blobs=[{"digest": digest_of(content)}])
    return not call(client, request, api.FinishUploadsResponse).missing_digests


def may_read(client, content):
    request = api.SignDownloadsRequest(digests=[digest_of(content)])
    try:
        return bool(call(client, request, api.SignDownloadsResponse).requests)
    except muster.errors.NotFound:
        return False


@pytest.mark.parametrize("client", ["command", "python"])
@pytest.mark.parametrize("role", ["admin", pytest.param("user", marks=pytest.mark.slow)])
def test_the_coordinator_handles_under_5_percent_of_the_bytes(site, client, role, monkeypatch):
    if role == "user":
        site.proxy.interfere = check_as_amazon
    site.start_coordinator()
    with closing(Relay(site)) as relay:
        relay.start_agent("a")
        config = relay.config("admin") if role == "admin" else relay.config_of_new_user("ada")
        (site.work / "data").write_bytes(LARGE)
        site.write("job.yaml", {"command": REVERSE, "inputs": ["data"]})
        site.proxy.take_requests()
        if client == "command":
            site.muster("run", "--config", config, "--name", "it", "job.yaml")
            site.muster("fetch", "--config", config, "it", "--to", "got")
        else:
            monkeypatch.setenv("HOME", site.env["HOME"])
            monkeypatch.chdir(site.work)
            with muster.Client(config=config) as python:
                job = python.submit("job.yaml")
                job.wait(check=True)
                job.fetch("got")
        assert (site.work / "got/out").read_bytes() == LARGE[::-1]
        assert relay.passed < 0.05 * len(LARGE)
    requests = site.proxy.take_requests()
    for content in (LARGE, LARGE[::-1]):
        moves = [
            r for r in requests if r.key == site.key_of(content) and r.method in ("GET", "PUT")
        ]
        assert all(map(is_signed, moves))
        puts = 1 if role == "user" and content is LARGE else 3
        assert sorted(r.method for r in moves) == ["GET"] * 3 + ["PUT"] * puts
        assert {r.query["X-Amz-Expires"] for r in moves} == {"900"}
        assert not any(SECRET_KEY in r.target for r in moves)
    assert not any(site.state.glob("blobs/??/*"))
    assert not site.open_uploads()


def test_a_store_over_https_is_used_only_where_its_certificate_is_trusted(
    tmp_path, s3, monkeypatch
):
    pem = tmp_path / "store.pem"
    names = ("-subj", "/CN=store", "-addext", "subjectAltName=IP:127.0.0.1")
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", pem)
    subprocess.run(["openssl", "req", "-x509", *names, *key, "-out", pem], check=True)
    with closing(BucketCluster(tmp_path, s3, certificate=pem)) as site:
        site.store_env["AWS_CA_BUNDLE"] = pem
        site.start_coordinator()
        agent = site.start_agent("a", env={"AWS_CA_BUNDLE": pem})
        submitted = site.reverse(LARGE)
        assert "verification failed); files go through the coordinator" in submitted.stderr
        job = site.check_reversed(submitted, LARGE)
        assert "object store" not in agent.output()
        site.proxy.take_requests()
        monkeypatch.setenv("HOME", site.env["HOME"])
        monkeypatch.setenv("AWS_CA_BUNDLE", str(pem))
        with muster.Client(config=site.state / "admin.yaml") as client:
            client.job(job).fetch(tmp_path / "got")
        assert sum(map(is_signed, site.proxy.take_requests())) == 3


def test_only_a_coordinator_with_a_bucket_loads_the_aws_sdk(site):
    def loads_sdk(process):
        return any("libaws" in part.path for part in psutil.Process(process.pid).memory_maps())

    url, site.blob_store = site.blob_store, None
    site.start_coordinator()
    assert not loads_sdk(site.coordinator)
    site.blob_store = url
    site.restart_coordinator()
    assert loads_sdk(site.coordinator)
    assert not loads_sdk(site.start_agent("a"))


def test_a_store_that_checks_no_sha256_gets_users_files_through_the_coordinator(site):
    site.start_coordinator()
    site.start_agent("a")
    assert "so users' uploads go through the coordinator" in site.coordinator.output()
    ada = site.add_user("ada")
    with calls_of(ada[1]) as client, pytest.raises(muster.errors.InvalidRequest, match="may not"):
        sign(client, MEDIUM, md5=hashlib.md5(MEDIUM).digest())
    site.check_reversed(site.reverse(LARGE, *ada), LARGE)
    assert site.stored(LARGE) == LARGE


def test_a_signed_put_writes_only_what_was_signed(site):
    site.start_coordinator()
    site.s3.write(site.bucket, f"{site.prefix}/private", MEDIUM[::-1])
    with calls_of(site.state / "admin.yaml") as client:
        signed = sign(client, MEDIUM, md5=hashlib.md5(MEDIUM).digest()).request
        assert put(signed, MEDIUM[::-1]) == 400
        assert put(signed, MEDIUM + b"more") == 403
        copy = {"x-amz-copy-source": f"/{site.bucket}/{site.prefix}/private"}
        assert put(signed, MEDIUM, **copy) == 412
        assert not finishes(client, MEDIUM)
        assert put(signed, MEDIUM) == 200
        assert finishes(client, MEDIUM)
        assert not sign(client, MEDIUM, md5=bytes(16)).HasField("request"), "it is never replaced"
        for wrong in ({"part": 1}, {"part": -1}, {"md5": b"short"}):
            with pytest.raises(muster.errors.InvalidRequest, match="a part from 0 to 0"):
                sign(client, MEDIUM, **{"md5": bytes(16), **wrong})
    assert site.stored(MEDIUM) == MEDIUM


def test_a_user_holds_only_content_that_the_store_has_seen_it_send(site):
    site.proxy.interfere = check_as_amazon
    site.start_coordinator()
    with calls_of(site.add_user("ada")[1]) as ada, calls_of(site.add_user("bob")[1]) as bob:
        assert put(sign(ada, MEDIUM).request, MEDIUM) == 200
        assert not finishes(bob, MEDIUM)
        assert finishes(ada, MEDIUM)
        signed = sign(bob, MEDIUM).request
        assert put(signed, MEDIUM[::-1]) == 400
        assert not finishes(bob, MEDIUM)
        assert (may_read(ada, MEDIUM), may_read(bob, MEDIUM)) == (True, False)
        assert site.stored(MEDIUM) == MEDIUM
        assert put(signed, MEDIUM) == 200
        assert finishes(bob, MEDIUM)
        assert may_read(bob, MEDIUM)


def test_a_signature_counts_against_the_users_limit_even_if_it_is_never_finished(site):
    site.proxy.interfere = check_as_amazon
    site.start_coordinator(
        "--config", site.write("limits.yaml", {"limits": {"upload_size": "150kB"}})
    )
    site.start_agent("a")
    ada = site.add_user("ada")
    with calls_of(ada[1]) as client:
        sign(client, MEDIUM)
        sign(client, MEDIUM)
        with pytest.raises(muster.MusterError, match="a user may keep"):
            sign(client, MEDIUM[::-1])
    # It is counted once, also when it goes through the coordinator after all.
    site.proxy.interfere = lambda request: HANG_UP if is_signed(request) else None
    site.check_reversed(site.reverse(MEDIUM, *ada), MEDIUM)


@pytest.mark.slow
def test_deleted_jobs_leave_nothing_in_the_bucket(site):
    site.start_coordinator()
    site.start_agent("a")
    job = site.check_reversed(site.reverse(MEDIUM), MEDIUM)
    site.muster("rm", job)
    wait_until(lambda: not site.objects("blobs"))


def test_a_damaged_object_is_named_set_aside_and_mended_by_the_next_upload(site):
    site.start_coordinator()
    site.start_agent("a")
    job = site.check_reversed(site.reverse(MEDIUM), MEDIUM)
    site.s3.write(site.bucket, site.key_of(MEDIUM[::-1]), MEDIUM)
    refused = site.muster("fetch", job, "--to", "again", code=1)
    assert "'out' is damaged or missing" in refused.stderr.replace('"', "'")
    assert not (site.work / "again/out").exists()
    assert list(site.objects("damaged")) == [f"{site.prefix}/damaged/{digest_of(MEDIUM[::-1])}"]
    site.check_reversed(site.reverse(MEDIUM), MEDIUM)
    site.muster("fetch", job, "--to", "again")
    assert (site.work / "again/out").read_bytes() == MEDIUM[::-1]


def test_wrong_settings_are_refused_with_the_fix(site):
    def refusal(*flags, state="other", **env):
        flags = ("--state-dir", site.folder / state, "--listen", "127.0.0.1:0", *flags)
        result = site.run("muster-coordinator", *flags, code=None, env=env)
        assert result.returncode != 0
        assert SECRET_KEY not in result.stderr
        return result.stderr

    site.store = None
    site.start_coordinator()
    kill(site.coordinator)
    own, unused = ("--blob-store", site.blob_store), ("--blob-store", site.blob_store + "-unused")
    assert "holds another cluster's files" in refusal(*own)
    assert "holds other files" in refusal("--blob-store", f"s3://{site.bucket}")
    assert f"add --blob-store {site.blob_store}" in refusal(state="coordinator")
    assert "does not have them" in refusal(*unused, state="coordinator")
    assert "check that the bucket exists" in refusal("--blob-store", "s3://no-such-bucket/x")
    assert "403 SignatureDoesNotMatch" in refusal(*unused, AWS_SECRET_ACCESS_KEY="wrong")
    assert "no credentials" in refusal(*unused, AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)
    assert "s3://" in refusal("--blob-store", "bucket/prefix")
    assert "single slashes" in refusal("--blob-store", "s3://bucket/a b")
    assert "--blob-dir" in refusal(*unused, "--blob-dir", site.folder / "blobs")
