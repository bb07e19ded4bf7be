"""With no `launch`, N GPUs train one model, whatever starts the script."""

import pytest
from framework_jobs import (
    assert_trained_together,
    finish,
    outcomes,
    start_agents,
    submit,
    witnessed,
)
from harness import A100

slow = pytest.mark.slow
TRAINS = "torch.nn.Linear(2, 2).weight.sum().backward(); print('trained')"
SPAWNS = """
import torch, torch.distributed as dist
from witness import tell

def train(rank):
    dist.init_process_group("nccl", rank=rank, world_size=2)
    tell(spawned=True)

if __name__ == "__main__":
    torch.multiprocessing.spawn(train, nprocs=2)
"""


@pytest.fixture
def nodes(cluster):
    start_agents(cluster)
    return cluster


@pytest.mark.parametrize(
    "launcher",
    ["torchrun --standalone --nproc_per_node=8", pytest.param("accelerate launch", marks=slow)],
)
def test_a_launcher_behind_wrappers_runs_once_on_each_node(nodes, launcher):
    nodes.write("inner.sh", f"export PYTHONPATH=.\ntimeout 1h {launcher} plain_ddp.py\n")
    nodes.write("train.sh", "bash inner.sh")
    job = submit(nodes, "bash train.sh")
    ended = assert_trained_together(nodes, job, 2, "bfloat16")
    assert (outcomes(ended), ended["spec"]["launch"]) == (["requeued", "succeeded"], "per-node")
    again = nodes.muster("resubmit", job).stdout.strip()
    assert nodes.status(again)["spec"]["launch"] == "per-node"


def test_what_a_script_does_before_its_launcher_is_done_once(nodes, tmp_path):
    line = f"echo row >> {tmp_path}/data"
    nodes.write("train.sh", f"set -e\nmkdir runs\n{line}\ntorchrun \\\n  plain_ddp.py\n")
    assert_trained_together(nodes, submit(nodes, "bash train.sh", nodes=1), 2, "bfloat16")
    assert (tmp_path / "data").read_text() == "row\n"


@slow
def test_a_script_that_only_seems_to_run_its_launcher_gets_ranks(nodes):
    nodes.write("train.sh", "false && torchrun x.py\npython plain_ddp.py\n")
    job = submit(nodes, "bash train.sh")
    assert assert_trained_together(nodes, job, 2, "bfloat16")["spec"]["launch"] == "per-gpu"


def test_one_rank_needs_no_second_start_for_its_launcher(nodes):
    nodes.write("train.sh", "torchrun --nproc_per_node=8 plain_ddp.py\n")
    job = submit(nodes, "bash train.sh", gpus=1, nodes=1)
    assert outcomes(assert_trained_together(nodes, job, 1, "bfloat16")) == ["succeeded"]


def test_a_wrong_guess_of_a_launcher_is_taken_back(nodes):
    nodes.write("tool", "#!/bin/sh\nexec python plain_ddp.py").chmod(0o755)
    job = submit(nodes, "./tool --strategy deepspeed config.py")
    assert assert_trained_together(nodes, job, 2, "bfloat16")["spec"]["launch"] == "per-gpu"


def test_a_script_that_spawns_its_ranks_runs_once(nodes):
    nodes.write("spawns.py", SPAWNS)
    job = submit(nodes, "python spawns.py", resources={"gpus": 2})
    assert finish(nodes, job)["spec"]["launch"] == "single"
    assert witnessed(nodes, job, "rank", "world") == [(0, 2), (1, 2)]


@slow
@pytest.mark.parametrize("each", [1, 2])
def test_one_that_cannot_span_its_nodes_fails_and_says_why(nodes, each):
    nodes.write("spawns.py", SPAWNS.replace("=2", f"={each}"))
    job = submit(nodes, "python spawns.py", gpus=2 * each, nodes=2)
    ended = finish(nodes, job, code=1)
    assert "can use only one node" in ended["state_reason"]


@slow
@pytest.mark.parametrize(
    "start", ["torch.nn.DataParallel(torch.nn.ReLU())", "[torch.ones(1).to(i) for i in (0, 1)]"]
)
def test_a_script_that_spreads_its_model_runs_once(nodes, start):
    job = submit(nodes, ["python", "-c", f"import torch; {start}; {TRAINS}"], resources={"gpus": 2})
    assert finish(nodes, job)["spec"]["launch"] == "single"
    assert nodes.logs(job).count("trained") == 1


def test_copies_fail_with_no_restart_and_say_what_to_ask_for(nodes):
    job = submit(
        nodes, ["python", "-c", f"import os, torch; dict(os.environ); {TRAINS}"], restarts=3
    )
    ended = finish(nodes, job, code=1)
    assert (outcomes(ended), ended["root_cause"]["kind"]) == (["failed"], "launch")
    assert "`--gpus 1`" in ended["root_cause"]["next_step"]


@slow
@pytest.mark.parametrize(
    "source",
    [
        f"os.getenv('LOCAL_RANK'); {TRAINS}; torch.save(1, 'model.pt')",
        "x = torch.ones(1, requires_grad=True); torch.autograd.grad(x.sum(), x)",
    ],
)
def test_other_copies_fail_too(nodes, source):
    job = submit(nodes, ["python", "-c", f"import os, torch; {source}"], nodes=1)
    assert "each train a model of their own" in finish(nodes, job, code=1)["state_reason"]


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("""python -c "import os, torch; os.getenv('RANK'); {}" """, {}),
        pytest.param("""python -c "import torch; {}" --seed $RANK""", {}, marks=slow),
        pytest.param(
            """SEED=1$RANK python -c "import os, torch; os.environ['SEED']; {}" """, {}, marks=slow
        ),
        pytest.param("""python -c "import torch; {}" """, {"launch": "per-gpu"}, marks=slow),
    ],
)
def test_ranks_that_divide_the_work_or_were_asked_for_are_left_alone(nodes, line, fields):
    job = submit(nodes, line.format(TRAINS), **fields)
    assert outcomes(finish(nodes, job)) == ["succeeded"]
    assert nodes.logs(job).count("trained") == 2


@slow
@pytest.mark.parametrize(
    "settings", ['{"devices": 1}', '{"devices": 8, "accelerator": "gpu", "strategy": "ddp_spawn"}']
)
def test_lightning_takes_the_jobs_devices(nodes, settings):
    job = submit(nodes, ["python", "with_lightning.py", settings])
    assert outcomes(assert_trained_together(nodes, job, 2, "bfloat16")) == ["succeeded"]


def test_torchruns_restarts_become_the_jobs(nodes):
    nodes.write(
        "train.py",
        "import os, signal\n"
        "if os.environ['TORCHELASTIC_RESTART_COUNT'] == '0':\n"
        "    os._exit(1) if os.environ['RANK'] == '1' else signal.pause()",
    )
    ended = finish(nodes, submit(nodes, "torchrun --max-restarts 2 train.py"))
    assert (outcomes(ended), ended["spec"]["restarts"]) == (["failed", "succeeded"], 2)


@slow
@pytest.mark.parametrize("framework", ["trainer", "lightning"])
def test_every_rank_gets_the_best_model(nodes, framework):
    job = submit(nodes, f"python best_model.py {framework}", gpus=4, precision="fp32")
    finish(nodes, job)
    assert witnessed(nodes, job, "weight") == [(2,)] * 4


def test_the_hook_outlives_a_replaced_path_and_isolation(cluster):
    cluster.start_agent("a", inventory=A100)
    ask = """-c 'import sys; print(str(sys.meta_path).count("MusterFinder"), len(globals()))'"""
    lines = [f"python {ask}", f"PYTHONPATH=. python {ask}", f"python -I {ask}"]
    lines.append(f"LD_PRELOAD= python {ask}")
    job = cluster.submit("; ".join(lines), "--gpus", 1)
    cluster.finish(job)
    answers = cluster.logs(job).splitlines()
    assert answers == [answers[0]] * 4
    assert answers[0].startswith("1 ")
