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


def download_settings():
    """What this machine's environment says about reaching package indexes and model hubs."""
    families = ("HF_", "PIP_", "SSL_CERT_", "REQUESTS_CA_", "CURL_CA_")
    found = {k: v for k, v in os.environ.items() if k.startswith(families) or "_proxy" in k.lower()}
    found.pop("HF_TOKEN", None)
    return {"HF_HOME": os.path.expanduser("~/.cache/huggingface"), **found}
