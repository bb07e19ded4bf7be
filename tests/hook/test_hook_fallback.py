"""What the hook finds of a script on cards without bf16, and what it changes for it."""

import pytest
from hooked import A100, A100_BESIDE_T4, GTX_1660, NVIDIA, SIMULATED, T4

CARDS = SIMULATED | {"MUSTER_SIMULATED_CARDS": "7.5 16000000000 Tesla T4\n" * 2}
FALLBACK = T4 | CARDS | {"MUSTER_BF16_ELSEWHERE": "listed"}
LOOP = """
import warnings; warnings.simplefilter("ignore")
torch.manual_seed(0)
net = torch.nn.Linear(4, 1).cuda()
optimizer = torch.optim.SGD(net.parameters(), 1e-9)
scaler = torch.cuda.amp.GradScaler(enabled={scales})
def step(size, weight=1):
    optimizer.zero_grad()
    with torch.autocast("cuda"):
        output = net(torch.full((2, 4), float(size), device="cuda"))
    scaler.scale(output.float().sum() * weight).backward()
    scaler.step(optimizer)
    scaler.update()
    return output.dtype
"""


@pytest.mark.parametrize(
    "source",
    [
        "with torch.autocast('cuda', torch.bfloat16): print('ran')",
        """net = torch.nn.Linear(2, 2).to('cuda', torch.bfloat16)
net.weight.sum().backward(); print('ran')""",
        """net = torch.nn.Linear(2, 2).bfloat16()
with torch.autocast('cuda', torch.float16): net.weight.sum().backward(); print('ran')""",
    ],
)
def test_a_script_that_insists_on_bf16_is_ended_by_its_first_step(run, source):
    result = run(source, FALLBACK, code=1)
    assert (result.findings(), result.output) == ([("needs_bf16", "now")], "")
    assert run(source, T4 | CARDS).output == "ran\n", "with nowhere to go, it is emulated"


@pytest.mark.parametrize(
    "source",
    [
        "assert torch.cuda.is_bf16_supported()",
        "major, minor = torch.cuda.get_device_capability()\nif major < 8: raise OSError('too old')",
        "if torch.cuda.get_device_properties(0).major < 8: sys.exit(3 > 2)",
        "def good(): return torch.cuda.is_bf16_supported()\nif not good(): raise SystemExit(1)",
        """def pick():
    if torch.cuda.get_device_capability() >= (8, 0):
        return 1
    raise NotImplementedError
pick()""",
        """try: assert torch.cuda.is_bf16_supported()
except AssertionError: sys.exit(1)""",
        "sys.exit(0 if torch.cuda.is_bf16_supported() else 1)",
        """import argparse
if torch.cuda.get_device_capability()[0] < 8: argparse.ArgumentParser().exit(1, 'too old')""",
        """def main():
    if not torch.cuda.is_bf16_supported():
        return 1
    return 0
sys.exit(main())""",
        "raise RuntimeError('FlashAttention only supports Ampere GPUs or newer.')",
        "raise ValueError('Attempting to unscale FP16 gradients.')",
        "raise torch.OutOfMemoryError('CUDA out of memory. Tried to allocate 2 GiB')",
    ],
)
def test_a_refusal_is_found_if_the_rank_fails(run, source):
    assert run(source, FALLBACK, code=1).findings()[0] == ("needs_bf16", "failure")


@pytest.mark.parametrize("end", ["sys.exit()", "return"])
def test_a_refusal_that_exits_with_0_is_no_success(run, end):
    source = f"""
        def main():
            if not torch.cuda.is_bf16_supported():
                print('no')
                {end}
            print('yes')
        main()"""
    assert ("needs_bf16", "success") in run(source, FALLBACK).findings()


@pytest.mark.parametrize(
    ("crash", "code"),
    [
        ("open('configs/bf16.yaml')", 1),
        ("raise KeyError('label')", 1),
        ("if len(sys.argv) < 9: raise ValueError('usage')", 1),
        ("sys.exit('no data')", 1),
        ("sys.exit(0)", 0),
        ("print(wide)", 0),
        ("def tune():\n  if not torch.cuda.is_bf16_supported():\n    return\ntune()\nprint()", 0),
    ],
)
def test_other_ends_after_a_question_are_the_scripts_own(run, crash, code):
    source = f"wide = torch.cuda.is_bf16_supported()\n{crash}"
    assert run(source, FALLBACK, code=code).findings() == []


def test_the_newer_card_of_a_mixed_gang_chooses_as_the_older_does(run):
    source = """
        ask = "torch.cuda.get_device_capability()[0], torch.cuda.get_device_properties(0).major"
        for module in ("__main__", "unsloth.models._utils", "triton.runtime"):
            file = "train.py" if module == "__main__" else "/site-packages/library.py"
            print(*eval(compile(ask, file, "eval"), {"__name__": module, "torch": torch}))"""
    assert run(source, A100_BESIDE_T4 | NVIDIA, "cuda(8)").output == "7 7\n7 7\n8 8\n"
    assert run(source, A100 | NVIDIA, "cuda(8)").output == "8 8\n" * 3


@pytest.mark.parametrize(
    ("scales", "steps", "found"),
    [
        (True, "for _ in range(99): step(1e6)", "now"),
        (False, "for _ in range(99): step(1e6)", "now"),
        (True, "for _ in range(99): step(1, weight=1e15)", "now"),
        (True, "for i in range(99): step(1e6 if i % 2 else 1)", "now"),
        (True, "for i in range(4): step(1e6)", "success"),
        (True, "for i in range(4): step(1, weight=1e4)", "success"),
        (True, "for i in range(20): step(1 if i < 15 else 1e6)", "success"),
        (True, "if not step(1) or not torch.tensor(1e6).half().isfinite(): sys.exit(1)", "failure"),
        (False, "step(1); torch.ones(1).half().masked_fill(torch.tensor(True), -1e9)", "failure"),
    ],
)
def test_overflows(run, scales, steps, found):
    result = run(LOOP.format(scales=scales) + steps, T4 | CARDS, code=int(found != "success"))
    assert ("overflow", found) in result.findings()


CHECKED_LOOP = (
    LOOP
    + """
import math
for i in range(200):
    with torch.autocast("cuda"):
        loss = net(torch.full((2, 4), 1e6 if {is_bad} else 1.0)).float().sum()
    {check}
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
"""
)


@pytest.mark.parametrize(
    ("check", "found"),
    [
        ("if not torch.isfinite(loss): continue", "now"),
        ("if not math.isfinite(loss.item()): continue", "now"),
        ("if not loss.isfinite(): loss = 0 * net.bias.sum()", "now"),
        ("if not math.isfinite(loss): break", "success"),
        ("if not torch.isfinite(loss): raise SystemExit(1)", "failure"),
        ("loss = loss.reshape(1)", "now"),
    ],
)
def test_an_overflow_that_the_script_passes_over_is_seen(run, check, found):
    source = CHECKED_LOOP.format(scales=True, check=check, is_bad="i >= 30")
    result = run(source, T4 | CARDS, code=int(found != "success"))
    assert ("overflow", found) in result.findings()


def test_a_script_may_skip_a_bad_batch_now_and_then(run):
    check = "if not torch.isfinite(loss): print(loss.item()); continue"
    source = CHECKED_LOOP.format(scales=True, check=check, is_bad="i % 4 == 0")
    assert run(source, T4 | CARDS).findings() == []


def test_an_overflow_in_the_last_evaluation_is_no_success(run):
    source = """
for _ in range(30): step(1)
with torch.no_grad(), torch.autocast("cuda"): net(torch.full((4,), 1e6)).item()"""
    result = run(LOOP.format(scales=True) + source, T4 | CARDS)
    assert ("overflow", "success") in result.findings()


def test_watched_checks_still_script_and_compile(run):
    source = """
step(1)
import torch._dynamo; torch._dynamo.config.capture_scalar_outputs = True
def clean(x): return torch.where(torch.isnan(x) | x.isinf(), 0.0, x) * x[1].item()
for made in (torch.jit.script(clean), torch.compile(clean, backend="eager", fullgraph=True)):
    print(made(torch.tensor([torch.nan, 1.0])).tolist())"""
    assert run(LOOP.format(scales=False) + source, T4 | CARDS).output == "[0.0, 1.0]\n" * 2
    on_cpu = "def step(size):\n  with torch.autocast('cpu', torch.float16): pass"
    assert run(on_cpu + source, T4).output == "[0.0, 1.0]\n" * 2


@pytest.mark.parametrize(
    ("scales", "weight", "is_found"),
    [(False, 1e-9, True), (False, 1e-6, True), (False, 1e-3, False), (True, 1e-6, False)],
)
def test_gradients_that_underflow_need_bf16(run, scales, weight, is_found):
    source = LOOP.format(scales=scales) + f"for _ in range(9): step(1, {weight})"
    assert (
        run(source, FALLBACK, code=int(is_found)).findings() == [("needs_bf16", "now")] * is_found
    )


@pytest.mark.parametrize(
    "steps",
    [
        "for _ in range(99): step(1, weight=1e5)\nassert scaler.get_scale() < 1",
        "for i in range(99): step(1e6 if i in (40, 98) else 1)",
    ],
)
def test_a_healthy_run_may_skip_steps(run, steps):
    result = run(LOOP.format(scales=True) + steps, T4 | CARDS)
    assert result.findings() == []
    assert [event["step"] for event in result.all("fp16")][:2] == ["not finite", "finite"]


@pytest.mark.parametrize(
    ("env", "dtype"),
    [(GTX_1660, "float32"), (A100 | {"MUSTER_HAS_OVERFLOWED": "1"}, "bfloat16"), (A100, "float16")],
)
@pytest.mark.parametrize(
    "source",
    [
        LOOP.format(scales=False) + "print(step(1))",
        "print(torch.nn.Linear(2, 2).half()(torch.ones(2, dtype=torch.float16)).dtype)",
        "x = torch.ones(2).half(); print(torch.nn.Linear(2, 2, dtype=torch.half)(x).dtype)",
        "x = torch.ones(2).half(); print((torch.nn.Linear(2, 2).half().weight @ x).dtype)",
        "print((torch.nn.Linear(2, 2).to(torch.half).weight @ torch.ones(2).half()).dtype)",
    ],
)
def test_fp16_is_widened_where_it_is_ruled_out(run, env, dtype, source):
    assert run(source, env | CARDS).output == f"torch.{dtype}\n"


def test_a_loss_that_no_precision_holds_is_no_success(run):
    source = LOOP.format(scales=False) + "for _ in range(99): step('nan')"
    wider = A100 | CARDS | {"MUSTER_HAS_OVERFLOWED": "1"}
    result = run(source, wider)
    assert result.findings() == [("overflow", "success"), ("overflow", "failure")]
    assert result.all("finding")[0]["evidence"].startswith("bf16 overflowed")


def test_in_a_wider_precision_a_later_trial_may_converge(run):
    source = "for _ in range(99): step('nan')\nnet.reset_parameters()\nstep(1)"
    wider = A100 | CARDS | {"MUSTER_HAS_OVERFLOWED": "1"}
    assert run(LOOP.format(scales=False) + source, wider).findings() == []


def test_simulated_cards_answer_and_fail_as_declared(run):
    source = """
        print(torch.cuda.is_available(), torch.cuda.device_count(), torch.cuda.get_device_name(1))
        try: torch.ones(1).to(2)
        except RuntimeError as error: print(error)
        net = torch.nn.Linear(2, 2, device="cuda:1").bfloat16()
        scaler = torch.amp.GradScaler()
        scaler.scale(net.weight.sum()).backward()
        scaler.step(torch.optim.SGD(net.parameters()))"""
    output = run(source, T4 | CARDS, code=1).output
    assert output.startswith("True 2 Tesla T4\nCUDA error: invalid device ordinal\n")
    assert output.endswith("not implemented for 'BFloat16'\n")
