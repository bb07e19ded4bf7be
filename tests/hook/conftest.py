import textwrap
from contextlib import closing

import pytest
from hooked import HERE, HOOK, ForkingPython, environment


@pytest.fixture(scope="module")
def bare_python():
    env = environment(HERE)
    del env["CUDA_VISIBLE_DEVICES"]
    with closing(ForkingPython(["fake_gpus"], env)) as made:
        yield made


@pytest.fixture
def run(bare_python, tmp_path):
    """As if torch had just been imported on that hardware."""

    def run(source, env, fake="cpu()", guard="steer", code=0):
        start = (
            f"import sys, torch, fake_gpus; fake_gpus.{fake}; sys.path.append({str(HOOK)!r})\n"
            "from _muster_hook import apply\n"
            f"if {'MUSTER_SIMULATED' in env}: apply('simulated_cuda.install', torch)\n"
            "apply('guard.install', torch)\n"
        )
        env = env | {"MUSTER_PRECISION_GUARD": guard}
        return bare_python.run(tmp_path, start + textwrap.dedent(source), env, code)

    return run
