import os
import shutil
from contextlib import closing

import pytest
from harness import A100, T4, Cluster, Machine
from kubernetes_cluster import package
from postgres_server import PostgresServer
from s3_server import S3Server


def pytest_generate_tests(metafunc):
    """A few tests run on both places for blobs in any case, and `make test-s3` has the rest."""
    if metafunc.definition.get_closest_marker("both_places"):
        metafunc.parametrize("bucket_server", ["folder", "s3"], indirect=True)


@pytest.fixture
def machine(tmp_path):
    """No cluster is configured."""
    with closing(Machine(tmp_path)) as made:
        yield made


@pytest.fixture(scope="session")
def postgres():
    with closing(PostgresServer()) as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with closing(S3Server()) as server:
        yield server


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    """What `make package` leaves."""
    folder = tmp_path_factory.mktemp("packages")
    package("package", folder)
    shutil.rmtree(folder / "trees")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def store(request):
    """A new database's URL, or None for SQLite. A test may choose, as an indirect parameter."""
    kind = getattr(request, "param", os.environ.get("MUSTER_TEST_STORE", "sqlite"))
    assert kind in ("sqlite", "postgres"), "MUSTER_TEST_STORE must be sqlite or postgres"
    return request.getfixturevalue("postgres").new_database() if kind == "postgres" else None


@pytest.fixture
def bucket_server(request):
    """The S3 server for a cluster's files, or None for folders. A test may choose likewise."""
    kind = getattr(request, "param", os.environ.get("MUSTER_TEST_BLOBS", "folder"))
    assert kind in ("folder", "s3"), "MUSTER_TEST_BLOBS must be folder or s3"
    if kind == "s3" and request.node.get_closest_marker("blob_folder"):
        pytest.skip("it needs the blobs in a folder")
    return request.getfixturevalue("s3") if kind == "s3" else None


@pytest.fixture
def cluster(tmp_path, store, bucket_server):
    """A coordinator without agents."""
    with closing(Cluster(tmp_path)) as made:
        made.store = store
        if bucket_server:
            made.use_bucket(bucket_server)
        made.start_coordinator("--allow-simulated")
        yield made


@pytest.fixture
def one_node(cluster):
    cluster.start_agent("a")
    return cluster


@pytest.fixture
def two_nodes(one_node):
    one_node.start_agent("b")
    return one_node


@pytest.fixture
def fleet(cluster):
    """Two simulated A100s on one node, and two T4s on another."""
    cluster.start_agent("a100", inventory=A100)
    cluster.start_agent("t4", inventory=T4)
    return cluster
