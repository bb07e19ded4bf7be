import pytest
from hooked import A100, A100_BESIDE_T4, GTX_1660, NVIDIA, SIMULATED, T4

AMD = {"MUSTER_DEVICE": "cuda", "MUSTER_VENDOR": "amd"}
INTEL = {"MUSTER_DEVICE": "xpu", "MUSTER_VENDOR": "intel"}
EMULATED = (
    "the script autocasts to bf16, but Tesla T4 would emulate bf16; "
    "use the assigned fp16, or ask for `precision: bf16`"
)


@pytest.mark.parametrize(
    ("env", "fake", "guard", "answers"),
    [
        (T4 | NVIDIA, "cuda(7)", "steer", "False False"),
        (T4 | NVIDIA, "cuda(7)", "enforce", "False False"),
        (T4 | NVIDIA, "cuda(7)", "warn", "True False"),
        (T4 | NVIDIA, "cuda(7)", "off", "True False"),
        (A100 | NVIDIA, "cuda(8)", "steer", "True True"),
        (A100_BESIDE_T4 | NVIDIA, "cuda(8)", "steer", "False False"),
        (T4 | AMD, "rocm()", "steer", "False False"),
        (T4 | AMD, "rocm()", "warn", "True True"),
        (T4 | INTEL, "xpu()", "steer", "False False"),
        (T4 | INTEL, "xpu()", "warn", "True False"),
        (T4 | SIMULATED, "cpu()", "steer", "False False"),
        (T4 | SIMULATED, "cpu()", "warn", "True False"),
        (A100 | SIMULATED, "cpu()", "steer", "True True"),
        (A100 | {"MUSTER_DEVICE": "cpu"}, "cpu()", "steer", "False False"),
    ],
)
def test_support_checks(run, env, fake, guard, answers):
    backend = "xpu" if env["MUSTER_DEVICE"] == "xpu" else "cuda"
    source = f"""
        check = torch.{backend}.is_bf16_supported
        print(check(), check(including_emulation=False))"""
    assert run(source, env, fake, guard).output == answers + "\n"


@pytest.mark.slow
def test_transformers_and_accelerate_are_steered_too(run):
    source = """
        from accelerate.utils import is_bf16_available
        from transformers.utils import is_torch_bf16_gpu_available
        print(is_bf16_available(), is_torch_bf16_gpu_available())"""
    assert run(source, T4 | NVIDIA, "cuda(7)").output == "False False\n"
    assert run(source, T4 | NVIDIA, "cuda(7)", "warn").output == "True True\n"


AUTOCAST_TWICE = """
    for _ in range(2):
        try:
            with torch.autocast("cuda", torch.bfloat16):
                print(torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda"))
        except BaseException:
            print("swallowed")"""


@pytest.mark.parametrize("guard", ["steer", "warn"])
def test_an_emulated_autocast_runs_and_is_told_once(run, guard):
    result = run(AUTOCAST_TWICE, T4 | NVIDIA, "cuda(7)", guard)
    assert result.output == "torch.bfloat16 True\n" * 2
    assert result.events == [{"precision": "bf16"}, {"warning": EMULATED}]


def test_enforce_ends_it_whatever_the_script_catches(run):
    result = run(AUTOCAST_TWICE, T4 | NVIDIA, "cuda(7)", "enforce", code=1)
    reason = f"`precision_guard: enforce` ended the job: {EMULATED}"
    assert result.output == f"muster: error: {reason}\n"
    assert result.events == [{"precision": "bf16"}, {"hint": reason}]


def test_off_adds_nothing(run):
    assert run(AUTOCAST_TWICE, T4 | NVIDIA, "cuda(7)", "off").events == []


def test_a_card_is_judged_by_itself_and_the_compiler_gets_the_truth(run):
    source = """
        scope = {"__name__": "torch._inductor.compile_fx", "torch": torch}
        print(eval("torch.cuda.is_bf16_supported(including_emulation=False)", scope))
        with torch.autocast("cuda", torch.bfloat16): pass"""
    result = run(source, A100_BESIDE_T4 | NVIDIA, "cuda(8)", "enforce")
    assert (result.output, result.events) == ("True\n", [{"precision": "bf16"}])


def test_fp16_that_a_card_gets_wrong(run):
    source = "with torch.cuda.amp.autocast(): pass"
    [warning] = run(source, GTX_1660 | NVIDIA, "cuda(7)", "warn").all("warning")
    assert "fp16, but GTX 1660 gives NaNs in fp16; use the assigned fp32" in warning


def test_autocasts_that_do_not_count(run):
    source = """
        with torch.autocast("cuda", torch.bfloat16, enabled=False): pass
        with torch.autocast("cuda", torch.float32): pass
        with torch.autocast("cpu", torch.bfloat16): pass"""
    assert run(source, T4 | NVIDIA, "cuda(7)", "enforce").events == []


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (T4, "Tesla T4 would emulate bf16"),
        (A100_BESIDE_T4, "another node of the job lacks native bf16"),
    ],
)
def test_a_script_that_refuses_to_start_gets_a_hint(run, env, reason):
    result = run("assert torch.cuda.is_bf16_supported()", env | NVIDIA, "cuda(8)", code=1)
    [hint] = result.all("hint")
    assert hint.endswith(f"because {reason}; if it needs bf16, ask for `precision: bf16`")


@pytest.mark.parametrize("start", ["pass", "torch.cuda.is_bf16_supported()"])
def test_other_failures_get_none(run, start):
    assert run(f"{start}; 1 / 0", T4 | NVIDIA, "cuda(7)", code=1).all("hint") == []


@pytest.mark.parametrize(
    ("model", "precision"),
    [
        ("Linear(8, 8)", "fp32"),
        ("Linear(8, 8).half()", "fp16"),
        ("Sequential(Linear(8, 8).bfloat16().requires_grad_(False), Linear(8, 1))", "bf16"),
    ],
)
def test_without_autocast_the_weights_tell(run, model, precision):
    source = f"""
        from torch.nn import *
        model = {model}
        for _ in range(2):
            sum(weight.sum() for weight in model.parameters()).backward()
        print(hasattr(torch.autograd.backward, "__wrapped__"))"""
    result = run(source, T4 | SIMULATED)
    assert result.all("precision") == [precision]
    assert result.output == f"{precision == 'fp16'}\n", "only fp16 pays for each later step"
    warnings = [EMULATED.replace("autocasts to", "has its weights in")] * (precision == "bf16")
    assert result.all("warning") == warnings


@pytest.mark.parametrize("guard", ["steer", "warn", "enforce"])
@pytest.mark.parametrize(
    ("env", "fake", "cause"),
    [
        (AMD, "cuda(count=0)", "it is built for CUDA, and this node needs a build for ROCm"),
        (NVIDIA, "rocm()", "it is built for ROCm, and this node needs a build for CUDA"),
        (NVIDIA, "cpu()", "it is built for CPU, and this node needs a build for CUDA"),
        (INTEL, "cuda()", "it is built for CUDA, and this node needs a build for XPU"),
        (NVIDIA, "cuda(count=0)", "the node's driver may be too old for this CUDA build"),
        (INTEL, "xpu(count=0)", "the node's driver may be too old for this XPU build"),
    ],
)
def test_a_gpu_job_whose_torch_sees_no_gpu_fails(run, env, fake, cause, guard):
    source = "torch.cuda.is_available() or torch.xpu.is_available(); print('on the CPU')"
    result = run(source, A100 | env, fake, guard, code=1)
    assert cause in result.all("hint")[0]
    assert cause in result.output
    assert "on the CPU" not in result.output


def test_the_check_leaves_the_runtime_unstarted_for_forks(run):
    assert run("print(fake_gpus.runtime_calls)", T4 | NVIDIA, "cuda()").output == "[]\n"


def test_gpus_hidden_on_purpose_are_no_failure(run):
    env = A100 | NVIDIA | {"CUDA_VISIBLE_DEVICES": ""}
    assert run("print(torch.cuda.is_available())", env, "cuda(count=0)").output == "False\n"


def test_a_gpu_job_that_trains_on_the_cpu_is_told(run):
    result = run("torch.nn.Linear(1, 1).weight.sum().backward()", A100 | NVIDIA, "cuda(8)")
    assert "the script trains on the CPU" in result.all("warning")[0]


@pytest.mark.slow
def test_compiling_scripting_and_pickling_still_work(run):
    source = """
        import pickle
        layer = torch.nn.Linear(4, 4)
        graphs = []

        def backend(graph, inputs):
            graphs.append(graph)
            return graph

        def forward(x):
            with torch.autocast("cpu", torch.bfloat16):
                return layer(x)

        def step(x):
            dtype = torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16
            x.to(dtype).sum().backward()
            return dtype

        def square(x):
            with torch.autocast("cpu", dtype=torch.bfloat16):
                return x @ x

        x = torch.ones(4, 4, requires_grad=True)
        whole = torch.compile(forward, backend=backend, fullgraph=True)
        print(whole(x).dtype, whole(x).dtype, len(graphs))
        print(torch.compile(step, backend="eager")(x))
        print(torch.jit.script(square)(x)[0, 0].item())
        check = torch.cuda.is_bf16_supported
        print(pickle.loads(pickle.dumps(check)) is check)
        print(pickle.loads(pickle.dumps(torch.autocast("cpu"))).device)"""
    result = run(source, T4 | SIMULATED)
    lines = ["torch.bfloat16 torch.bfloat16 1", "torch.float16", "4.0", "True", "cpu"]
    assert result.output.splitlines() == lines
    assert result.all("warning") == [EMULATED]
