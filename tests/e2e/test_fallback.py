"""The fp16 fallback leaves no script worse off than a wait for bf16. tests/hook has the rules."""

import json

import pytest
from framework_jobs import finish, job_file, outcomes, start_agents, submit, witnessed
from harness import ROOT, T4, nodes_of, wait_until

slow = pytest.mark.slow
ONE_GPU = {"gpus": 1, "nodes": 1}
INSISTS = "python -c 'import torch; torch.autocast(\"cuda\", torch.bfloat16).__enter__()'"
# As the hook would, but with no torch to wait for.
FINDING = json.dumps({"finding": {"kind": "needs_bf16", "evidence": "the script insists"}})
SAYS_SO = (
    f"""[ -z "$MUSTER_BF16_ELSEWHERE" ] || {{ echo '{FINDING}' >>$MUSTER_EVENTS; sleep 999; }}"""
)


@pytest.fixture
def busy(fleet):
    """The A100s are taken until `free()`."""
    gate = fleet.gate("hog")
    fleet.submit(gate.wait, "--gpus", 2, "--precision", "bf16")
    fleet.free = gate.open
    return fleet


def await_requeue(cluster, job):
    wait_until(lambda: outcomes(cluster.status(job))[:1] not in ([], [""]))
    return cluster.status(job)


def from_pypi(name):
    folder = ROOT / ".deps" / "frameworks" / name / "site-packages"
    if not folder.exists():
        pytest.skip(f"`make test-slow` installs {name}")
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize(
    "command",
    [
        INSISTS,
        "python refuses.py",
        pytest.param("""python with_trainer.py '{"bf16": true}'""", marks=slow),
    ],
)
def test_a_script_that_needs_bf16_waits_for_it_and_spends_no_restart(busy, command):
    busy.write("refuses.py", "import torch\nassert torch.cuda.get_device_capability()[0] >= 8")
    job = submit(busy, command, **ONE_GPU)
    assert await_requeue(busy, job)["state"] == "pending"
    busy.free()
    ended = finish(busy, job)
    assert (outcomes(ended), nodes_of(ended)) == (["requeued", "succeeded"], ["a100"])
    assert "it runs only where bf16 is native" in busy.muster("status", job).stdout


def test_it_keeps_its_place_in_line(busy):
    gate = busy.gate()
    first = busy.submit(f"{gate.wait}; {SAYS_SO}", "--gpus", 2)
    later = busy.submit("true", "--gpus", 2, "--precision", "bf16")
    gate.open()
    await_requeue(busy, first)
    busy.free()
    starts = [busy.finish(job)["attempts"][-1]["start_time"] for job in (first, later)]
    assert starts == sorted(starts)


def test_a_sweep_and_a_resubmitted_job_start_with_what_was_learnt(busy):
    sweep = submit(busy, SAYS_SO, gpus=2, nodes=1, sweep={"SEED": [1, 2, 3]}, name="s")
    wait_until(lambda: len(busy.json("jobs", "--state", "pending")["jobs"]) == 3)
    await_requeue(busy, "s-1")
    again = busy.muster("resubmit", "s-2", "--name", "again")
    assert "the script insists; it runs only where bf16 is native" in again.stderr
    changed = busy.muster("resubmit", "s-2", "--", "true").stdout.strip()
    assert nodes_of(busy.finish(changed)) == ["t4"]
    busy.free()
    busy.muster("wait", *sweep.split())
    for job in ("s-2", "s-3", "again"):
        assert outcomes(busy.finish(job)) == ["succeeded"]


def test_a_precision_that_the_job_names_is_kept_on_the_better_cards(busy):
    job = busy.submit(f"{SAYS_SO}; echo $MUSTER_PRECISION", "--gpus", 1, "--precision", "fp32")
    await_requeue(busy, job)
    busy.free()
    assert (nodes_of(busy.finish(job)), busy.logs(job)) == (["a100"], "fp32\n")


def test_a_crash_of_its_own_fails_at_once(busy):
    busy.write("typo.py", "import torch\nwide = torch.cuda.is_bf16_supported()\nopen('data')")
    ended = finish(busy, submit(busy, "python typo.py", **ONE_GPU), code=1)
    assert outcomes(ended) == ["failed"]
    assert "bf16" not in ended["state_reason"]


def test_a_python_without_the_hook_is_noticed_and_gets_no_fallback(busy):
    gate = busy.gate()
    busy.write(
        "w.py", f"import os, time, torch\nwhile not os.path.exists('{gate.path}'): time.sleep(0.02)"
    )
    job = submit(busy, 'env -i "$(command -v python)" w.py', **ONE_GPU)
    assert "without Muster's hook" in await_requeue(busy, job)["attempts"][0]["reason"]
    busy.free()
    wait_until(lambda: "without Muster's hook" in str(busy.status(job)["attempts"][1:]))
    gate.open()
    finish(busy, job)


@pytest.mark.parametrize(
    "framework",
    ["plain", *(pytest.param(name, marks=slow) for name in ("trainer", "lightning", "accelerate"))],
)
def test_an_overflow_goes_on_from_the_last_good_step_in_fp32(cluster, framework):
    start_agents(cluster, "a", T4)
    job = submit(cluster, f"python overflows.py {framework}", checkpoint_dir="out", **ONE_GPU)
    ended = finish(cluster, job)
    assert (outcomes(ended), ended["precision"]) == (["overflowed", "succeeded"], "fp32")
    logs = cluster.logs(job)
    assert logs.endswith("took 40 steps\n")
    resumed = {"plain": "starts at 20", "trainer": "checkpoint-20", "lightning": "step=20"}
    assert resumed.get(framework, "") in logs


def test_an_overflow_waits_for_bf16_where_there_is_some(busy):
    job = submit(busy, "python overflows.py plain", **ONE_GPU)
    assert await_requeue(busy, job)["state"] == "pending"
    busy.free()
    assert finish(busy, job)["progress"]["precision"] == "bf16"
    assert busy.logs(job).endswith("took 40 steps\n")


@slow
@pytest.mark.parametrize(
    ("way", "library", "version"),
    [("full", None, "5"), ("lora", None, "5"), ("trl", "trl", "5"), ("lora", "transformers4", "4")],
)
def test_a_bf16_checkpoint_trains_in_the_fallback_with_fp32_masters(busy, way, library, version):
    env = from_pypi(library) if library else {}
    command = f"python tunes_a_checkpoint.py {way}"
    job = busy.muster("submit", job_file(busy, command, env=env, **ONE_GPU)).stdout.strip()
    assert outcomes(await_requeue(busy, job)) == ["succeeded"], busy.logs(job)
    facts = witnessed(busy, job, "matmuls", "masters", "has_learnt", "version")
    assert facts == [(["torch.float16"], ["torch.float32"], True, version)]
    assert witnessed(busy, job, "is_wrapped") == [(False,)], "one rank needs no DDP"
