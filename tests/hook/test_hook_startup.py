"""What the hook does to a Python that has only just started."""

import ast
import json
import subprocess
import sys

import pytest
from hooked import HOOK, SIMULATED, T4, TIMEOUT, environment


def python(source, *path, **env):
    return subprocess.run(
        [sys.executable, "-c", source],
        env=environment(*path, **env),
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        check=True,
    )


def test_it_imports_nothing_but_itself():
    source = "import sys; print(*sys.modules)"
    plain, hooked = (set(python(source, *path).stdout.split()) for path in ([], [HOOK]))
    assert hooked - plain <= {"sitecustomize"} <= hooked


def test_asking_whether_torch_is_installed_starts_nothing():
    source = """
import importlib.util, sys
spec = importlib.util.find_spec("torch")
print(spec.loader.is_package("torch"), "torch" in sys.modules, "_muster_hook" in sys.modules)"""
    assert python(source, HOOK).stdout == "True False False\n"


def test_an_existing_sitecustomize_runs_once_and_keeps_its_name(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys; print('theirs'); mark = 7; sys.path.append('added')"
    )
    source = "import sitecustomize, sys; print(sitecustomize.mark, sys.path[1], sys.path[-1])"
    assert python(source, HOOK, tmp_path).stdout == f"theirs\n7 {HOOK} added\n"


@pytest.mark.parametrize("fault", ["1 / 0", "import absent"])
def test_a_broken_one_is_reported_as_without_the_hook(tmp_path, fault):
    (tmp_path / "sitecustomize.py").write_text(fault)
    result = python("import sys; print(type(sys.meta_path[0]).__name__)", HOOK, tmp_path)
    assert result.stdout == "MusterFinder\n"
    assert result.stderr == python("pass", tmp_path).stderr != ""


def test_gloo_may_finish_even_after_its_group_is_destroyed():
    source = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
dist.destroy_process_group()
time.sleep = lambda seconds: print("waits")"""
    assert "waits" in python(source, HOOK, GLOO_SOCKET_IFNAME="lo").stdout


def test_two_hooks_make_one(tmp_path):
    (tmp_path / "sitecustomize.py").write_text((HOOK / "sitecustomize.py").read_text())
    source = "import sys; print(sum('MusterFinder' in str(f) for f in sys.meta_path))"
    assert python(source, HOOK, tmp_path).stdout == "1\n"


def test_a_library_that_does_not_fit_is_left_alone_with_a_warning(tmp_path):
    (tmp_path / "torch.py").write_text("mark = 7")
    source = f"""
import sys
sys.path.remove({str(HOOK)!r})
import torch
print(torch.mark, type(torch.__loader__).__name__)"""
    events = tmp_path / "events"
    result = python(source, HOOK, tmp_path, MUSTER_PRECISION_GUARD="steer", MUSTER_EVENTS=events)
    assert (result.stdout, result.stderr) == ("7 SourceFileLoader\n", "")
    assert "could not adapt torch" in json.loads(events.read_text())["warning"]


def test_its_source_is_python_3_8():
    files = [*HOOK.glob("*.py"), *HOOK.glob("_muster_hook/*.py"), *HOOK.glob("*/training/*.py")]
    assert any(file.name == "lightning.py" for file in files)
    for file in files:
        ast.parse(file.read_text(), feature_version=(3, 8))


@pytest.mark.slow
def test_spawned_and_forked_workers_and_the_compiler_get_the_same_answer(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import multiprocessing, torch

def cast(x):
    return x.bfloat16() if torch.cuda.is_bf16_supported() else x.half()

if __name__ == "__main__":
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply(torch.cuda.is_bf16_supported))
    print(torch.compile(cast, backend="eager")(torch.ones(1)).dtype)""")
    source = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    result = python(source, HOOK, **T4, **SIMULATED, MUSTER_PRECISION_GUARD="steer")
    assert (result.stdout, result.stderr) == ("False\nFalse\ntorch.float16\n", "")
