"""`muster doctor`, on this machine and on captures; and captures as inventories."""

import json

import fake_nvidia
import pytest
from fake_nvidia import card
from harness import T4, gpus

CAPTURE = """\
name, compute_cap, pci.device_id, memory.total [MiB], driver_version
NVIDIA GeForce RTX 3090, 8.6, 0x220410DE, 24576 MiB, 550.54.15
NVIDIA GeForce GTX 1080 Ti, 6.1, 0x1B0610DE, 11264 MiB, 550.54.15
"""


def doctor(machine, *flags, **options):
    return json.loads(machine.muster("doctor", "-o", "json", *flags, **options).stdout)


def test_this_machine_is_measured_and_an_isa_cap_takes_bf16_away(machine):
    (cpu,) = doctor(machine, env={"ONEDNN_MAX_CPU_ISA": "AVX2"})["devices"]
    assert cpu["precisions"] == ["fp32"]
    measured = cpu["measurement"]["precisions"]
    assert all(measured[name]["gflops"] > 0 for name in ("bf16", "fp16", "fp32"))


def test_the_report_gives_reasons_problems_and_fixes(machine):
    rig = fake_nvidia.machine(machine.folder, card("t4"), card("a100", ecc_errors=1))
    report = " ".join(machine.muster("doctor", "--no-probe", env=rig).stdout.split())
    assert "GPU 0 Tesla T4, compute capability 7.5, 15 GiB bf16 no would emulate bf16" in report
    assert "problem: GPU 1 has had 1 uncorrectable ECC error fix: reset it" in report
    assert "with torch 2." in report


def test_a_torch_that_cannot_use_the_card_is_a_problem(machine):
    torch = {
        "packages": {"torch": "2.8.0+cu128"},
        "torch_backend": "cuda",
        "torch_archs": ["sm_80"],
    }
    p100 = {"vendor": "nvidia", "model": "P100", "arch": "6.0"}
    (problem,) = doctor(
        machine, "--from", machine.write("n.yaml", {"devices": [p100], "python": torch})
    )["problems"]
    assert "sm_60" in problem["description"] + problem["fix"]


def test_a_broken_driver_fails_the_doctor(machine):
    rig = fake_nvidia.machine(machine.folder, card("t4"), errors={"Init": 18})
    (problem,) = doctor(machine, env=rig, code=1)["problems"]
    assert "reboot" in problem["fix"]


def test_a_capture_shows_only_its_own_devices(machine):
    for source, options in (
        (machine.write("gpus.txt", CAPTURE), {}),
        ("/dev/stdin", {"input": CAPTURE, "stdin": None}),
    ):
        devices = doctor(machine, "--from", source, **options)["devices"]
        assert [device["precisions"] for device in devices] == [["bf16", "fp16", "fp32"], ["fp32"]]
    assert [device["model"] for device in doctor(machine, "--from", T4)["devices"]] == [
        "Tesla T4"
    ] * 2


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "empty"),
        ("<?xml version='1.0'?>\n<nvidia_smi_log>\n<gpu>", "cut off"),
        ("dear diary\n", "nvidia-smi"),
    ],
)
def test_a_bad_capture(machine, text, complaint):
    assert (
        complaint
        in machine.muster("doctor", "--from", machine.write("capture", text), code=2).stderr
    )


def test_a_capture_serves_as_an_inventory(cluster):
    for name in ("one", "two"):
        cluster.start_agent(name, inventory=cluster.write("gpus.csv", CAPTURE))
    assert all(node["simulated"] and len(gpus(node)) == 2 for node in cluster.nodes().values())
    show = "echo $MUSTER_PRECISION $CUDA_VISIBLE_DEVICES"
    output = cluster.muster("run", "--gpus", 2, "--", "sh", "-c", show).stdout
    assert sorted(output.splitlines()) == ["[0] bf16 0", "[1] bf16 0"]
