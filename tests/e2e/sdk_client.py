"""Lets a test use the Python SDK, as a user of the cluster's machine."""

import os

import muster


def connect(cluster, monkeypatch):
    """A fixture's body: a client in the test's own process."""
    for name in ("HOME", "MUSTER_CONFIG"):
        monkeypatch.setenv(name, cluster.env[name])
    monkeypatch.chdir(cluster.work)
    with muster.Client(connect_patience=60) as client:
        yield client


def send_with_both(one_node, client, caplog):
    """A fixture's body: submits with both clients, and returns what arrived and what both said."""
    line = "find . -mindepth 1 '(' ! -type d -o -empty ')' -printf '%P\\0'"

    def send(workdir, **fields):
        one_node.write("job.yaml", {"command": line, "workdir": workdir, **fields})
        submitted = one_node.muster("submit", "job.yaml")
        caplog.clear()
        job = client.submit("job.yaml")
        assert job.status().spec == client.job(submitted.stdout.strip()).status().spec
        assert [f"muster: {line}" for line in caplog.messages] == submitted.stderr.splitlines()
        job.wait(check=True)
        listed = b"".join(chunk.data for chunk in job.log_chunks())
        return set(os.fsdecode(listed).split("\0")[:-1]), submitted.stderr

    return send


def download_settings():
    """What this machine's environment says about reaching package indexes and model hubs."""
    families = ("HF_", "PIP_", "SSL_CERT_", "REQUESTS_CA_", "CURL_CA_")
    found = {k: v for k, v in os.environ.items() if k.startswith(families) or "_proxy" in k.lower()}
    found.pop("HF_TOKEN", None)
    return {"HF_HOME": os.path.expanduser("~/.cache/huggingface"), **found}
