"""A script that sets its own device mask stays on its job's cards."""

import pytest
from harness import T4

NAME = "CUDA_VISIBLE_DEVICES"
# What the GPU's runtime would get from the C library, after the script's own change.
RUNTIME = (
    "import ctypes, os; {}; get = ctypes.CDLL(None).getenv; get.restype = ctypes.c_char_p; "
    f"print(get(b'{NAME}').decode())"
)


@pytest.fixture
def shared(cluster):
    """Another job has card 0 of three."""
    inventory = cluster.write("three.yaml", T4.read_text().replace("count: 2", "count: 3"))
    cluster.start_agent("a", inventory=inventory)
    cluster.await_output(cluster.submit(f"printenv {NAME}; sleep 999", "--gpus", 1), "0\n")
    return cluster


def run(cluster, lines, *flags):
    job = cluster.submit("\n".join(lines), *flags)
    cluster.finish(job)
    return cluster.logs(job).splitlines()


def test_numbers_count_from_the_jobs_first_card(shared):
    expected = {
        "0": "1",
        "1": "2",
        "1,0": "2,1",
        "1,2": "1,2",
        "2": "2",
        "0,1,2,3": "1,2",
        "6": "1",
        "GPU-of-another-job": "1",
        "": "",
        "-1": "",
    }
    lines = [f"{NAME}={mask} sh -c 'printenv {NAME}'" for mask in expected]
    found = run(shared, lines, "--gpus", 2, "--set", "launch=single")
    assert dict(zip(expected, found, strict=True)) == expected


@pytest.mark.parametrize("guard", ["steer", "off"])
def test_however_it_is_changed(shared, guard):
    changes = [
        f"os.environ['{NAME}'] = '0'",
        f"os.putenv('{NAME}', '0')",
        f"del os.environ['{NAME}']",
    ]
    lines = [f'python -c "{RUNTIME.format(change)}"' for change in changes]
    lines.append(f"(unset {NAME}; printenv {NAME})")
    assert run(shared, lines, "--gpus", 1, "--set", f"precision_guard={guard}") == ["1"] * 4


def test_python_is_kept_in_without_the_library_too(shared):
    line = f"""LD_PRELOAD= {NAME}=0 python -c "{RUNTIME.format("pass")}" """
    assert run(shared, [line], "--gpus", 1) == ["1"]


def test_a_cpu_job_reaches_no_card(shared):
    assert run(shared, [f"{NAME}=0 printenv {NAME}"]) == [""]
