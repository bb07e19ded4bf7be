"""The Python SDK against a real cluster."""

import signal
import threading
from datetime import timedelta
from pathlib import Path

import grpc
import muster
import pytest
from harness import Cluster, kill, wait_until
from sdk_client import connect

client = pytest.fixture(connect)


def test_a_job_from_submit_to_fetch(one_node, client):
    one_node.write("unasked.txt", "")
    script = """echo "$WORD $RANK"; echo '{"step": 3, "loss": 0.5}' >> $MUSTER_EVENTS"""
    job = client.submit(
        {
            "name": "hello",
            "command": ("sh", "-c", f"ls | grep unasked; {script}; echo kept > result.txt"),
            "env": {"WORD": 'é😀 "#: \\'},
            "grace": timedelta(minutes=2),
            "tags": {"from": Path("a/b")},
        },
        overrides={"resources.procs": 2},
    )
    states = [status.state for status in job.watch()]
    assert states[-1] == job.state == job.wait(timeout=0, check=True).state == "succeeded"
    assert sorted(job.logs().splitlines()) == [f'[{rank}] é😀 "#: \\ {rank}' for rank in (0, 1)]
    assert list(job.logs(rank=1, follow=True)) == ['é😀 "#: \\ 1']
    assert job.status().spec.grace.ToTimedelta() == timedelta(minutes=2)
    assert (job.metrics()[0].step, dict(job.metrics()[0].values)) == (3, {"loss": 0.5})
    assert job.fetch() == Path(f"muster-output/hello-{job.id}")
    assert (job.fetch() / "result.txt").read_text() == "kept\n"
    assert client.job("hello") == job
    assert [found.id for found in client.jobs(state="succeeded", tags={"from": "a/b"})] == [job.id]
    assert client.jobs(state=["pending", "running"]) == client.jobs(limit=0) == []


def test_waiting_stopping_and_failing(one_node, client):
    job = client.submit(
        {"command": f"trap 'echo saved; exit' TERM; echo up; {one_node.gate().wait}"}
    )
    assert next(job.logs(follow=True)) == "up"
    with pytest.raises(TimeoutError, match="is still running"):
        job.wait(timeout=0.01)
    assert job.stop().state == "stopped"
    failed = client.submit({"command": "exit 7"})
    assert failed.wait().exit_code == 7
    with pytest.raises(muster.JobFailed, match="exited with code 7") as raised:
        failed.wait(check=True)
    assert raised.value.status.exit_code == 7


def test_plans_nodes_and_refusals(fleet, client):
    plan = client.plan({"command": "true", "resources": {"gpus": 2}, "precision": "fp16"})
    assert (plan.starts_now, plan.placement.precision) == (True, "fp16")
    best = {node.name: node.devices[0].precisions[0] for node in client.nodes(state="ready")}
    assert best == {"a100": "bf16", "t4": "fp16"}

    too_large = {"command": "true", "resources": {"gpus": 4}, "precision": "bf16"}
    with pytest.raises(muster.NoCapableNode, match="would emulate bf16") as raised:
        client.submit(too_large)
    assert raised.value.reason == "NO_CAPABLE_NODE"
    assert "precision" in [row.cause for row in raised.value.explanation.obstacles]
    assert client.jobs() == []
    assert "bf16" in client.submit(too_large, wait_for_hardware=True).why().summary


def test_the_coordinator_alone_judges_a_job(cluster, client):
    cluster.write("job.yaml", "command: x\nresources:\n  gpu: 1\n")
    with pytest.raises(muster.InvalidJob) as raised:
        client.submit("job.yaml")
    assert f"error: {raised.value}\n" == cluster.muster("submit", "job.yaml", code=2).stderr
    for spec, complaint in [
        ({"command": "x", "restarts": -1}, "^the job: `restarts` must be"),
        ({"command": object()}, "found a object"),
        ({"command": "\udcff"}, "must hold only text"),
        (["python", "train.py"], "not a list"),
        ("python train.py", "is a script"),
        ("missing.yaml", "cannot read missing.yaml"),
    ]:
        with pytest.raises(muster.InvalidJob, match=complaint):
            client.submit(spec)
    with pytest.raises(muster.JobNotFound):
        client.job("nothing")
    with pytest.raises(muster.InvalidRequest, match="running"):
        client.jobs(state="runing")
    with pytest.raises(muster.InvalidRequest, match="must be a mapping"):
        client.jobs(tags="team")


def test_a_request_id_queues_one_job(one_node, client):
    first = client.submit({"command": "true"}, request_id="once")
    assert client.submit({"command": "true"}, request_id="once") == first
    with pytest.raises(muster.Conflict):
        client.submit({"command": "false"}, request_id="once")
    assert len(client.jobs()) == 1


def test_connecting_without_a_file_and_past_a_proxy(cluster, tmp_path_factory, monkeypatch):
    other = Cluster(tmp_path_factory.mktemp("other"))
    other.start_coordinator()
    other.close()
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"http://{other.address}")
    monkeypatch.delenv("no_proxy", raising=False)
    address, token, ca = (cluster.connection("admin")[key] for key in ("address", "token", "ca"))
    for form in (ca, ca.encode(), cluster.write("ca.pem", ca)):
        with muster.Client(address, token, form) as connected:
            assert connected.nodes() == []
    with pytest.raises(muster.MusterError, match="has been closed"):
        connected.nodes()

    with pytest.raises(muster.NotAllowed, match="does not know this token"):
        muster.Client(address, "wrong", ca).nodes()
    with pytest.raises(muster.NotAllowed):
        muster.Client(config=cluster.state / "join.yaml").nodes()
    with pytest.raises(muster.Unreachable, match="certificate does not match"):
        muster.Client(address, token, other.connection("admin")["ca"], connect_patience=0).nodes()
    with pytest.raises(muster.Unreachable, match="check that it is running"):
        muster.Client(other.address, token, ca, connect_patience=0).nodes()


def test_where_the_connection_file_is_looked_for(cluster, monkeypatch):
    monkeypatch.setenv("HOME", str(cluster.work))
    monkeypatch.delenv("MUSTER_CONFIG", raising=False)
    with pytest.raises(muster.Unreachable, match="no cluster is configured"):
        muster.Client()
    cluster.write(".config/muster/config.yaml", (cluster.state / "admin.yaml").read_text())
    assert repr(muster.Client()) == f"Client({cluster.address!r})"
    monkeypatch.setenv("MUSTER_CONFIG", str(cluster.work / "missing.yaml"))
    with pytest.raises(muster.ConfigError, match=r"cannot read .*missing\.yaml"):
        muster.Client()
    with pytest.raises(muster.ConfigError, match="give all of address, token and ca"):
        muster.Client("127.0.0.1:1")


def test_a_silent_coordinator_meets_the_deadline(cluster):
    hasty = muster.Client(config=cluster.state / "admin.yaml", timeout=0.1, connect_patience=0)
    cluster.coordinator.send_signal(signal.SIGSTOP)
    with pytest.raises(muster.Unreachable, match="Deadline"):
        hasty.nodes()


def test_calls_go_on_through_a_restart(one_node, client, caplog):
    gate = one_node.gate()
    job = client.submit({"command": f"seq 1 500; {gate.wait}; seq 501 1000"})
    lines, statuses = job.logs(follow=True), job.watch()
    seen = [next(lines) for _ in range(500)]
    next(status for status in statuses if status.state == "running")

    kill(one_node.coordinator)
    meanwhile = threading.Thread(target=client.submit, args=[{"command": "true", "name": "second"}])
    meanwhile.start()
    wait_until(lambda: "the coordinator is away" in caplog.text)
    one_node.start_coordinator()
    gate.open()
    assert [*seen, *lines] == [str(number) for number in range(1, 1001)]
    assert list(statuses)[-1].state == "succeeded"
    meanwhile.join()
    assert [found.name for found in client.jobs()] == ["second", job.name]


def test_a_submit_whose_answer_is_lost_queues_one_job(one_node, client, monkeypatch):
    call_once = client._link.call_once
    answers = []

    def lose_the_first_answer(request, *rest):
        answer = call_once(request, *rest)
        if isinstance(request, muster.api.SubmitJobRequest):
            answers.append(answer.job.id)
            if len(answers) == 1:
                with grpc.insecure_channel(f"unix:{one_node.folder}/nobody") as broken:
                    broken.unary_unary("/any/call")(b"")
        return answer

    monkeypatch.setattr(client._link, "call_once", lose_the_first_answer)
    job = client.submit({"command": "true"})
    assert answers == [job.id, job.id]
    assert len(client.jobs()) == 1


def test_sweeps(one_node, client):
    spec = {
        "name": "grid",
        "command": "echo $LR > lr",
        "sweep": {"LR": [0.1, 1e-5], "max_running": 1},
    }
    sweep = client.submit(spec).sweep
    assert sweep == client.sweep("grid")
    assert [job.sweep.values["LR"] for job in sweep.wait(check=True)] == ["0.1", "1e-05"]
    assert [(folder / "lr").read_text() for folder in sweep.fetch("all")] == ["0.1\n", "1e-05\n"]
    endless = client.submit(spec, overrides={"command": one_node.gate().wait}).sweep
    assert [job.state for job in endless.stop(save=False)] == ["stopped"] * 2
    with pytest.raises(muster.JobNotFound):
        client.sweep("nothing")


def test_resubmitting_from_a_checkpoint(one_node, client):
    one_node.write("code/version", "first")
    line = """cat version $MUSTER_RESUME_FROM; echo " $X" | tee $MUSTER_CHECKPOINT_DIR/c
    echo '{"checkpoint": "c"}' >> $MUSTER_EVENTS"""
    job = client.submit({"command": line, "workdir": "code", "env": {"X": 1}})
    job.wait(check=True)
    one_node.write("code/version", "second")
    resumed = job.resubmit(resume=True, overrides={"env.X": 2})
    assert list(resumed.logs(follow=True)) == ["first 1", " 2"]
    assert list(job.resubmit(overrides={"workdir": "code"}).logs(follow=True)) == ["second 1"]


def test_secrets(one_node, client):
    spec = {"command": 'echo ${#KEY} "$KEY"', "secrets": ["KEY"]}
    with pytest.raises(muster.SecretNotFound):
        client.submit(spec)
    client.set_secret("KEY", "swordfish-42")
    assert client.secrets() == ["KEY"]
    (line,) = client.submit(spec).logs(follow=True)
    assert line.startswith("12 ")
    assert "swordfish" not in line
    client.delete_secret("KEY")
    with pytest.raises(muster.SecretNotFound):
        client.delete_secret("KEY")
