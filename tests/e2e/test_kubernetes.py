"""The images and the chart, on a real kubelet with containerd."""

import json
import re
import shutil
from contextlib import closing

import pytest
import yaml
from harness import A100, BIN, SAMPLE_TEXT, nodes_of, wait_until
from kubernetes_cluster import Kubernetes, Release
from relay import Relay

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
STEPS = 1500
NODE_ADDRESS = "10.99.0.1"  # As in sandboxed/kubernetes.sh.
DATA = bytes(range(256)) * 4096


def small(**values):
    """Values for this small machine and its local images."""
    resources = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "2Gi"}}
    coordinator = {"image": "localhost/muster-coordinator", "resources": resources}
    return {
        "imagePullPolicy": "Never",
        "poolDefaults": {
            "image": "localhost/muster-agent",
            "resources": resources,
            "args": ["--no-probe"],
        },
        **values,
        "coordinator": {**coordinator, **values.get("coordinator", {})},
    }


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    with closing(Kubernetes(tmp_path_factory.mktemp("kubernetes"))) as cluster:
        cluster.build_images()
        # What a device plugin would report.
        capacity = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "4"}}})
        cluster.run("kubectl", "patch", "node", "sandbox", "--subresource=status", "-p", capacity)
        yield cluster


def uid(pod):
    return pod["metadata"]["uid"]


def await_nodes(release, *names):
    def ready():
        listed = release.muster("nodes", "-o", "json", code=None).stdout or "{}"
        return {n["name"] for n in json.loads(listed).get("nodes", []) if n["state"] == "ready"}

    wait_until(lambda: ready() == set(names))


def step_of(release, job):
    answer = release.muster("status", "-o", "json", job, code=None).stdout or "{}"
    return int(json.loads(answer).get("progress", {}).get("step", 0))


@pytest.fixture
def two_agents(tmp_path, kubernetes):
    """Each claims two GPUs, which it simulates, and runs jobs as their users."""
    with closing(Release(tmp_path, kubernetes, "training", "baseline")) as release:
        release.create("ConfigMap", "inventory", data={"a100.yaml": A100.read_text()})
        pool = {
            "kind": "StatefulSet",
            "replicas": 2,
            "gpus": 2,
            # So that the job outlasts the test's steps on a fast machine too.
            "resources": {"limits": {"cpu": "300m"}},
            "args": ["--inventory=/inventory/a100.yaml"],
            "volumes": [{"name": "inventory", "configMap": {"name": "inventory"}}],
            "volumeMounts": [{"name": "inventory", "mountPath": "/inventory"}],
        }
        release.values = small(
            coordinator={"config": {"allow_simulated": True}}, pools={"gpu": pool}
        )
        release.install(release.values)
        release.await_pod("muster-coordinator-0")
        for pod in ("muster-gpu-0", "muster-gpu-1"):
            release.await_pod(pod)
        yield release


def test_a_job_outlives_the_coordinators_pod_an_upgrade_and_an_agents_pod(two_agents):
    release, agents = two_agents, ["muster-gpu-0", "muster-gpu-1"]
    assert (
        release.await_state(agents[0], "idle")["metadata"]["annotations"][SAFE_TO_EVICT] == "true"
    )
    shutil.copy(SAMPLE_TEXT, release.work / "notes.txt")
    trainer = {"data": "notes.txt", "layers": 1, "width": 16, "heads": 2, "sequence_length": 16}
    file = release.write("job.yaml", {"trainer": {**trainer, "batch_size": 6, "steps": STEPS}})
    flags = ("--gpus", 2, "--nodes", 2, "--precision", "fp32", "--env", "OMP_NUM_THREADS=1")
    job = release.muster("submit", file, *flags).stdout.strip()
    wait_until(lambda: step_of(release, job) > 0)
    busy = [release.await_state(name, "busy") for name in agents]
    assert [pod["metadata"]["annotations"][SAFE_TO_EVICT] for pod in busy] == ["false", "false"]

    step = step_of(release, job)
    release.kubectl("delete", "pod", "muster-coordinator-0")
    wait_until(lambda: step_of(release, job) > step)

    credentials = release.credentials()
    notes = release.install(release.values, "--set", "pools.gpu.labels.generation=second")
    assert release.credentials() == credentials
    # The notes' way to replace the idle agents finds none.
    (replace_idle,) = re.findall(r"kubectl .* delete pod .*", notes)
    release.kubernetes.run("sh", "-c", replace_idle)
    assert [uid(release.get("pod", name)) for name in agents] == [uid(pod) for pod in busy]

    status = release.status(job)
    assert (status["state"], len(status["attempts"])) == ("running", 1)
    step = step_of(release, job)
    release.kubectl("delete", "pod", agents[1])
    await_nodes(release, *agents)
    wait_until(lambda: step_of(release, job) >= (step + STEPS) / 2)
    status = release.finish(job)  # With `restarts` at 0.
    assert [attempt["outcome"] for attempt in status["attempts"]] == ["interrupted", "succeeded"]
    assert sorted(nodes_of(status)) == agents
    assert int(re.search(r"resuming after step (\d+)", release.logs(job))[1]) >= step
    assert "model.safetensors" in release.fetch(job)
    generations = [release.nodes()[name]["labels"].get("generation") for name in agents]
    assert generations == [None, "second"]
    for pod in release.get("pods")["items"]:
        assert {status["restartCount"] for status in pod["status"]["containerStatuses"]} == {0}

    # Its users' jobs reach neither the join token nor Kubernetes.
    probe = "id -u; df -k /dev/shm; cat /etc/muster/join.yaml; ls /var/run/secrets"
    said = release.muster("run", "--", "sh", "-c", probe, code=1).stdout
    # The kubelet cuts /dev/shm down to the pod's memory limit.
    assert re.match(r"(?s)65534\n.* 2\d{6} .*Permission denied.*No such file", said), said

    # All four GPUs are claimed, idle as they are.
    release.kubectl("scale", "statefulset/muster-gpu", "--replicas=3")
    third = release.await_pod("muster-gpu-2", "condition=PodScheduled=false")
    assert "Insufficient nvidia.com/gpu" in third["status"]["conditions"][0]["message"]


@pytest.fixture
def restricted(tmp_path, kubernetes, request):
    """For pods without any privilege."""
    namespace = re.sub(r"[^a-z]+", "-", request.node.name[-30:]).strip("-")
    with closing(Release(tmp_path, kubernetes, namespace, "restricted")) as release:
        yield release


@pytest.fixture(params=["volume", "bucket"])
def blob_store(request, restricted):
    """The coordinator's values for it."""
    if request.param == "volume":
        yield {}
        return
    s3 = request.getfixturevalue("s3")
    listener = restricted.kubernetes.listen(NODE_ADDRESS)
    with closing(Relay(restricted, listener, s3.port)):
        endpoint = f"http://{NODE_ADDRESS}:{listener.getsockname()[1]}"
        restricted.create("Secret", "bucket", stringData=s3.environment(endpoint))
        bucket = s3.new_bucket()
        yield {"blobStore": {"url": f"s3://{bucket}/muster", "secret": "bucket"}}
        assert len(DATA) in s3.objects(bucket).values()
        assert not any((restricted.folder / "volume").iterdir())


def test_replicas_fail_over_behind_the_service(restricted, postgres, blob_store):
    release = restricted
    postgres.folder.chmod(0o755)
    release.add_volume("socket", postgres.folder)
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    release.create("PersistentVolumeClaim", "socket", spec=claim)
    release.create("Secret", "database", stringData={"url": postgres.new_database()})
    coordinator = {
        "replicas": 2,
        "postgres": {"secret": "database"},
        "config": {"lease": "10s"},
        "volumes": [{"name": "socket", "persistentVolumeClaim": {"claimName": "socket"}}],
        "volumeMounts": [{"name": "socket", "mountPath": str(postgres.folder)}],
        **blob_store,
    }
    release.install(small(coordinator=coordinator, pools={"cpu": {"runAs": "self"}}))
    names = {"muster-coordinator-0", "muster-coordinator-1"}
    for name in names:
        release.await_pod(name)
    await_nodes(release, "cpu-sandbox")
    (release.work / "data").write_bytes(DATA)
    job = release.submit("id -u; until [ -e /tmp/gate ]; do sleep 0.1; done; cp data copy")
    release.await_output(job, "7420")

    (leader,) = release.get("pods", "-l", "muster/state=leading")["items"]
    (standby,) = names - {leader["metadata"]["name"]}
    release.await_state(standby, "standby")
    release.kubectl("delete", "pod", leader["metadata"]["name"])
    release.await_state(standby, "leading")
    release.await_state(leader["metadata"]["name"], "standby")
    await_nodes(release, "cpu-sandbox")
    release.kubectl("exec", "daemonset/muster-cpu", "--", "touch", "/tmp/gate")
    assert len(release.finish(job)["attempts"]) == 1
    assert release.fetch(job) == {"copy": DATA}
    assert "7420" in release.logs(job)


def test_the_notes_the_probes_and_the_markers_limits(restricted):
    release = restricted
    pool = {
        "kind": "StatefulSet",
        "runAs": "self",
        "autoscaling": {"enabled": True, "maxReplicas": 3, "node": {"cpus": 4096}},
    }
    values = small(pools={"burst": pool})
    notes = release.install(values)
    release.await_pod("muster-burst-0")
    release.await_pod("muster-coordinator-0")

    # The notes' commands, for a job that only the grown pool could run.
    fetch, forward, export, _ = re.findall(r"(?m)^  (\S.*)", notes)
    muster = BIN / "muster"
    script = f"""{fetch}
        {forward.removesuffix("&")} >/dev/null 2>&1 &
        {export}
        until {muster} nodes; do sleep 0.1; done
        {muster} submit --workdir {release.work} --set resources.cpus=4000 --nodes 2 -- true
        kill $!"""
    release.kubernetes.run("sh", "-ec", script)
    (demand,) = release.json("queues")["pools"]
    assert (demand["name"], demand["wanted_nodes"]) == ("burst", 2)
    (scaler,) = release.get("hpa")["items"]
    metric = scaler["spec"]["metrics"][0]["external"]["metric"]["name"]
    viewer = yaml.safe_load(release.muster("user", "add", "scraper", "--role", "viewer").stdout)
    url = f"https://muster.{release.namespace}.svc:7421/metrics"
    scraped = release.curl(url, release.write("ca.crt", viewer["ca"]), viewer["token"])
    assert f'{metric}{{pool="burst"}} 2' in scraped

    # A marker's token changes its own pod's marks, and nothing else.
    bound = ("--bound-object-kind=Pod", "--bound-object-name=muster-burst-0")
    token = release.kubectl("create", "token", "muster", *bound).stdout.strip()
    for pod, patch, refusal in [
        ("muster-burst-0", {"metadata": {"labels": {"muster/state": "idle"}}}, ""),
        ("muster-burst-0", {"metadata": {"labels": {"muster/pool": None}}}, "only its marks"),
        ("muster-burst-0", {"spec": {"activeDeadlineSeconds": 1000}}, "only its marks"),
        ("muster-coordinator-0", {"metadata": {"labels": {"muster/state": "x"}}}, "its own pod"),
    ]:
        url = f"https://10.99.0.1:6443/api/v1/namespaces/{release.namespace}/pods/{pod}"
        flags = ("-XPATCH", "-HContent-Type: application/merge-patch+json", "-d", json.dumps(patch))
        answer = json.loads(release.curl(url, "pki/apiserver.crt", token, *flags))
        assert refusal in answer["message"] if refusal else answer["kind"] == "Pod", answer

    # Without a coordinator an agent is unready, but alive; one that is stuck is not.
    release.install(values, "--set", "coordinator.replicas=0")
    pod = release.await_pod("muster-burst-0", "condition=Ready=false")
    alive = pod["spec"]["containers"][0]["livenessProbe"]["exec"]["command"]
    release.kubectl("exec", "muster-burst-0", "--", *alive)
    (agent,) = (p for p in release.kubernetes.init.children(True) if p.name() == "muster-agent")
    agent.suspend()
    release.kubectl(
        "exec", "muster-burst-0", "--", "touch", "-d", "2020-01-01", "/run/muster/status"
    )
    release.kubectl("exec", "muster-burst-0", "--", *alive, code=1)
    agent.resume()
