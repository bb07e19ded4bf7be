from contextlib import closing

import pytest
from harness import A100, T4, Cluster, Machine


@pytest.fixture
def machine(tmp_path):
    """No cluster is configured."""
    with closing(Machine(tmp_path)) as made:
        yield made


@pytest.fixture
def cluster(tmp_path):
    """A coordinator without agents."""
    with closing(Cluster(tmp_path)) as made:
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
