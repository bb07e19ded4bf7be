"""What the chart renders and refuses. test_kubernetes.py runs it."""

import json
import subprocess

import pytest
import yaml
from kubernetes_cluster import CHART, TOOLS, require_tools

pytestmark = pytest.mark.slow


def helm(action, values):
    require_tools()
    command = [TOOLS / "conda/bin/helm", action, CHART, "--kube-version=1.34.0", "-f", "-"]
    return subprocess.run(
        command, input=json.dumps(values), capture_output=True, text=True, check=False
    )


def render(values):
    result = helm("template", values)
    assert result.returncode == 0, result.stderr
    return {made["kind"]: made for made in yaml.safe_load_all(result.stdout) if made}


def scaled(**autoscaling):
    return {
        "pools": {"a": {"kind": "StatefulSet", "autoscaling": {"enabled": True, **autoscaling}}}
    }


def test_it_passes_helms_lint():
    assert helm("lint", {"pools": {"a": {"gpus": 8}}}).returncode == 0


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"pools": {"a": {"gpu": 8}}}, "'gpu' not allowed"),
        ({"pools": {"a": {"gpus": -1}}}, "/pools/a/gpus"),
        ({"pools": {"A_100": {}}}, "A_100"),
        ({"pools": {"a" * 50: {}}}, "over 52 characters"),
        ({"coordinator": {"replicas": 2}}, "coordinator.postgres.secret"),
        ({"pools": {"a": {"autoscaling": {"enabled": True}}}}, "kind: StatefulSet"),
        (scaled(), "needs `node`"),
        (scaled(node={"cpus": 8}, minReplicas=0), "only KEDA"),
        ({"serviceMonitor": {"enabled": True}}, "tokenSecret"),
    ],
)
def test_wrong_values_are_refused(values, complaint):
    result = helm("template", values)
    assert result.returncode != 0
    assert complaint in result.stderr


def test_coordinators_with_a_database_and_a_bucket_need_no_volume():
    def parts_of(**coordinator):
        bucket = {"url": "s3://lab/muster", "secret": "keys"}
        made = render({"coordinator": {"blobStore": bucket, **coordinator}})
        pod = made["StatefulSet"]["spec"]["template"]["spec"]
        assert "--blob-store=s3://lab/muster" in pod["containers"][0]["args"]
        assert pod["containers"][0]["envFrom"] == [{"secretRef": {"name": "keys"}}]
        return "PersistentVolumeClaim" in made, set(pod["volumes"][0]) - {"name"}

    several = {"replicas": 2, "postgres": {"secret": "database"}}
    assert parts_of(**several) == (False, {"emptyDir"})
    moving = {**several, "persistence": {"existingClaim": "muster"}}
    assert parts_of(**moving) == (False, {"persistentVolumeClaim"})
    assert parts_of() == (True, {"persistentVolumeClaim"})


def test_a_pool_may_override_a_default_with_nothing():
    values = {"poolDefaults": {"gpus": 8}, "pools": {"a": {"gpus": 0, "tolerations": []}}}
    pod = render(values)["DaemonSet"]["spec"]["template"]["spec"]
    assert "tolerations" not in pod
    assert list(pod["containers"][0]["resources"]["limits"]) == ["memory"]
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in pod["containers"][0]["env"]


def test_keda_and_prometheus_get_what_they_need():
    made = render(
        {
            **scaled(node={"cpus": 8}, minReplicas=0, prometheus="http://prometheus:9090"),
            "credentials": {"existingSecret": "mine"},
            "serviceMonitor": {"enabled": True, "tokenSecret": "viewer"},
        }
    )
    assert not {"Secret", "HorizontalPodAutoscaler"} & set(made)
    assert made["ScaledObject"]["spec"]["minReplicaCount"] == 0
    config = yaml.safe_load(made["ConfigMap"]["data"]["coordinator.yaml"])
    assert config == {"pools": {"a": {"cpus": 8, "max_nodes": 10}}}
    monitor, service = made["ServiceMonitor"]["spec"], made["Service"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    (endpoint,) = monitor["endpoints"]
    assert endpoint["port"] in [port["name"] for port in service["spec"]["ports"]]
    assert endpoint["tlsConfig"]["ca"]["secret"] == {"name": "mine", "key": "ca.crt"}
