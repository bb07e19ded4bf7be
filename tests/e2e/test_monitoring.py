"""Prometheus metrics, the webhook and JSON logs."""

import hashlib
import hmac
import http.server
import json
import queue
import re
import resource
import shutil
import socket
import ssl
import subprocess
import threading
from datetime import datetime

import fake_nvidia
import pytest
from fake_nvidia import card
from harness import ROOT, TIMEOUT, kill, wait_until
from web import Site, emit

POOL = {
    "max_nodes": 3,
    "devices": [
        {"vendor": "amd", "model": "MI300X", "arch": "gfx942", "memory": "192GiB", "count": 4}
    ],
}


class Receiver(http.server.ThreadingHTTPServer):
    """Answers with `statuses` in turn, and then with 200."""

    def __init__(self):
        self.posts, self.statuses = queue.Queue(), []
        receiver = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                self.body = self.rfile.read(int(self.headers["Content-Length"]))
                self.event = json.loads(self.body)
                self.send_response(receiver.statuses.pop(0) if receiver.statuses else 200)
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                receiver.posts.put(self)

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook/secret-path?to=a%26b&by=c"

    def next(self):
        return self.posts.get(timeout=TIMEOUT)


@pytest.fixture
def receiver():
    with Receiver() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_gauges_follow_the_fleet_the_queues_and_the_pools(fleet):
    config = fleet.write(
        "muster.yaml",
        {"queues": {"lab": {"guaranteed": 2}, "default": {}}, "pools": {"burst": POOL}},
    )
    fleet.restart_coordinator("--config", config)
    wait_until(lambda: [node["state"] for node in fleet.nodes().values()] == ["ready"] * 2)
    fleet.muster("drain", "t4", "--gpu", 0)
    fleet.submit(fleet.gate().wait, "--gpus", 2, "--precision", "fp16", "--queue", "lab")
    fleet.submit("true", "--gpus", 8)
    site = Site(fleet)
    expected = {
        'muster_nodes{state="ready"}': 2,
        'muster_nodes{state="lost"}': 0,
        'muster_gpus{precision="bf16",state="busy"}': 2,
        'muster_gpus{precision="fp16",state="free"}': 1,
        'muster_gpus{precision="fp16",state="drained"}': 1,
        'muster_assigned_gpus{precision="fp16"}': 2,
        'muster_assigned_gpus{precision="bf16"}': 0,
        'muster_queue_used_gpus{queue="lab"}': 2,
        'muster_queue_guaranteed_gpus{queue="lab"}': 2,
        'muster_queue_pending_gpus{queue="default"}': 8,
        'muster_queue_oldest_wait_seconds{queue="lab"}': 0,
        'muster_pool_pending_gpus{pool="burst"}': 8,
        'muster_pool_wanted_nodes{pool="burst"}': 2,
        'muster_pool_nodes{pool="burst"}': 0,
    }
    metrics = site.metrics()
    assert {name: metrics[name] for name in expected} == expected
    wait_until(lambda: site.metrics()['muster_queue_oldest_wait_seconds{queue="default"}'] > 0)


def test_counters_count_each_thing_once(fleet):
    fleet.muster("drain", "a100")
    line = f"{emit(precision='bf16')}; [ $MUSTER_ATTEMPT = 2 ]"
    job = fleet.finish(fleet.submit(line, "--gpus", 1, "--restarts", 1, "--name", "a-name"))
    fleet.muster("stop", "no-such-job", code=None)
    metrics = Site(fleet).metrics()
    counted = {name: value for name, value in metrics.items() if "_total" in name and value}
    goodput = job["goodput"]
    assert {name: value for name, value in counted.items() if "rpcs" not in name} == {
        'muster_attempts_started_total{precision="fp16"}': 2,
        'muster_precision_fallbacks_total{assigned="fp16",wanted="bf16"}': 2,
        'muster_emulation_warnings_total{precision="bf16"}': 2,
        'muster_job_restarts_total{cause="exit"}': 1,
        'muster_jobs_ended_total{state="succeeded"}': 1,
        "muster_allocated_rank_seconds_total": pytest.approx(goodput["allocated_rank_seconds"]),
        "muster_useful_rank_seconds_total": pytest.approx(goodput["useful_rank_seconds"]),
    }
    assert metrics['muster_queue_wait_seconds_count{queue="default"}'] == 2
    assert metrics['muster_rpc_duration_seconds_count{method="JobService/SubmitJob"}'] == 1
    assert metrics['muster_rpcs_total{code="NOT_FOUND",method="JobService/StopJob"}'] >= 1
    assert metrics["muster_store_commit_duration_seconds_sum"] > 0
    assert not re.search(f"a-name|{job['id']}|t4|admin", " ".join(metrics))


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_a_store_that_takes_no_changes_shows(one_node):
    site = Site(one_node)
    assert site.metrics()["muster_store_stalled"] == 0
    pid, unlimited = one_node.coordinator.pid, resource.RLIM_INFINITY
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, unlimited))
    one_node.muster("drain", "a", code=1)
    assert site.metrics()["muster_store_stalled"] == 1
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    wait_until(lambda: site.metrics()["muster_store_stalled"] == 0)


def test_the_rules_grafana_and_the_manual_agree_with_what_is_served(cluster, receiver):
    config = cluster.write("muster.yaml", {"pools": {"burst": POOL}})
    cluster.restart_coordinator("--config", config, "--webhook", receiver.url)
    cluster.start_agent("rig", env=fake_nvidia.machine(cluster.folder, card("t4", load=40)))
    cluster.submit(cluster.gate().wait, "--gpus", 1, "--precision", "fp16")
    site = Site(cluster)
    ratio = wait_until(lambda: site.metrics().get('muster_gpu_utilization_ratio{precision="fp16"}'))
    assert ratio == 0.4
    served = set(re.findall(r"# TYPE (\w+)", site.request("GET", "/metrics").text))

    def named_in(path):
        return {
            n.removesuffix("_bucket") for n in re.findall(r"muster_\w+", (ROOT / path).read_text())
        }

    assert set() < named_in("deploy/monitoring/alerts.yml") <= served
    assert set() < named_in("deploy/monitoring/grafana.json") <= served
    assert named_in("docs/operate/monitoring.md") == served


def test_the_webhook_hears_of_a_jobs_end_signed_and_after_retries(cluster, receiver):
    key = cluster.write("key", "a key of some length\n")
    cluster.restart_coordinator("--webhook", receiver.url, "--webhook-key", key)
    cluster.start_agent("a")
    receiver.statuses = [503, 429]
    job = cluster.submit("echo ValueError: a private row; exit 7", "--name", "doomed")
    posts = [receiver.next() for _ in range(3)]
    assert len({post.body for post in posts}) == 1
    post = posts[0]
    assert post.path == "/hook/secret-path?to=a%26b&by=c"
    assert post.headers["Content-Type"] == "application/json"
    signature = hmac.new(b"a key of some length", post.body, hashlib.sha256).hexdigest()
    assert post.headers["X-Muster-Signature"] == f"sha256={signature}"
    expected = {
        "event": "job.ended",
        "job_id": job,
        "state": "failed",
        "exit_code": 7,
        "attempts": 1,
    }
    assert expected.items() <= post.event.items()
    assert post.event["text"] == f"job doomed ({job}) of admin failed"
    assert post.event["reason"].startswith("its root cause is of the kind ")
    assert b"private" not in post.body

    # A refusal or a redirect is final, and holds up no later event.
    receiver.statuses = [404, 307]
    for _ in range(3):
        job = cluster.submit("true")
        assert {"job_id": job, "exit_code": 0}.items() <= receiver.next().event.items()
    site = Site(cluster)
    wait_until(lambda: site.metrics()['muster_webhook_events_total{result="delivered"}'] == 2)
    assert site.metrics()['muster_webhook_events_total{result="failed"}'] == 2
    assert "status 404" in cluster.coordinator.output()
    assert "secret-path" not in cluster.coordinator.output()


def test_the_webhook_hears_once_of_a_failed_gpu_and_of_a_lost_node(cluster, receiver):
    flags = ("--webhook", receiver.url, "--node-timeout", "2s")
    cluster.restart_coordinator(*flags)
    cards = [card("t4"), card("t4")]
    agent = cluster.start_agent("rig", env=fake_nvidia.machine(cluster.folder, *cards))
    fake_nvidia.machine(cluster.folder, *cards, xids=[(1, 79)])
    event = receiver.next().event
    assert (event["event"], event["node"], event["device_id"]) == (
        "device.failed",
        "rig",
        cards[1]["uuid"],
    )
    assert "Xid 79" in event["reason"]
    assert Site(cluster).metrics()['muster_gpus{precision="fp16",state="faulty"}'] == 1

    cluster.restart_coordinator(*flags)
    wait_until(lambda: cluster.nodes()["rig"]["state"] == "ready")
    kill(agent)
    assert receiver.next().event["text"] == "node rig is lost"
    metrics = Site(cluster).metrics()
    assert (metrics["muster_gpu_failures_total"], metrics["muster_node_losses_total"]) == (0, 1)


def test_a_silent_receiver_holds_up_nothing_and_the_queue_is_bounded(cluster):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        cluster.restart_coordinator("--webhook", f"http://127.0.0.1:{silent.getsockname()[1]}")
        job = cluster.write(
            "job.yaml", {"command": "true", "name": "many", "sweep": {"N": list(range(600))}}
        )
        for _ in range(2):
            cluster.muster("submit", "--wait-for-hardware", job)
            cluster.muster("stop", "many", "--no-wait")
        metrics = Site(cluster).metrics()
        assert metrics['muster_jobs_ended_total{state="stopped"}'] == 1200
        assert metrics['muster_webhook_events_total{result="dropped"}'] == 199
        cluster.coordinator.terminate()
        silent.accept()[0].close()
    assert cluster.coordinator.wait(TIMEOUT) == 0
    assert "undelivered" in cluster.coordinator.output()


@pytest.mark.parametrize("is_trusted", [True, False])
def test_an_https_receiver_must_have_a_trusted_certificate(cluster, is_trusted):
    pem = cluster.folder / "receiver.pem"
    request = (
        "req -x509 -newkey ed25519 -nodes -subj /CN=receiver -addext subjectAltName=IP:127.0.0.1"
    )
    command = [shutil.which("openssl"), *request.split(), "-keyout", pem, "-out", pem]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    cluster.env["SSL_CERT_FILE"] = str(pem) if is_trusted else None
    with context.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True) as server:
        server.settimeout(TIMEOUT)
        cluster.restart_coordinator("--webhook", f"https://127.0.0.1:{server.getsockname()[1]}/")
        cluster.muster("stop", cluster.submit("true", "--wait-for-hardware"))
        try:
            with server.accept()[0] as connection:
                received = connection.recv(100)
        except (ssl.SSLError, ConnectionError):
            received = b""
    assert received.startswith(b"POST / ") == is_trusted


def test_both_daemons_log_json_on_request(cluster):
    cluster.restart_coordinator("--log-format", "json")
    agent = cluster.start_agent("a", "--log-format", "json")
    job = cluster.submit(
        r"""printf 'Traceback (most recent call last):\nOSError: "\377\n' >&2; exit 1"""
    )
    cluster.finish(job, code=1)
    wait_until(lambda: f"job {job} failed" in cluster.coordinator.output())
    for daemon, words in ((cluster.coordinator, "node a connected"), (agent, "joined ")):
        records = [json.loads(line) for line in daemon.output().splitlines()]
        assert any(r["level"] == "info" and r["message"].startswith(words) for r in records)
        assert all(datetime.fromisoformat(record["time"]).tzinfo for record in records)

    flags = ("--join", "missing.yaml", "--state-dir", "b", "--log-format", "json")
    refusal = json.loads(cluster.run("muster-agent", *flags, code=2).stderr)
    assert refusal["level"] == "error"
    assert "missing.yaml" in refusal["message"]
