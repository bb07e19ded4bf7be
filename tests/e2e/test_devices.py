"""What agents find on their machine, and that a GPU never has two jobs."""

import os

import fake_nvidia
import psutil
import pytest
from fake_nvidia import card
from harness import T4, TIMEOUT, gpus, kill, wait_until

SHOW_MASK = "echo $CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES $MUSTER_DEVICE"


def test_a_machine_without_a_gpu(one_node):
    node = one_node.nodes()["a"]
    assert 1 <= node["cpus"] <= len(os.sched_getaffinity(0))
    assert 0 < int(node["memory_bytes"]) <= psutil.virtual_memory().total
    assert int(node["disk_bytes"]) > 0
    assert not node["simulated"]
    with open("/proc/cpuinfo") as cpuinfo:
        has_bf16 = {"avx512_bf16", "amx_bf16", "bf16"} & set(cpuinfo.read().split())
    (cpu,) = node["devices"]
    assert cpu["precisions"] == (["bf16", "fp32"] if has_bf16 else ["fp32"])


def test_each_card_is_judged_by_its_facts(cluster):
    cards = [card(model) for model in ("a100", "t4", "v100", "1660", "1080")]
    cluster.start_agent("rig", env=fake_nvidia.machine(cluster.folder, *cards))
    node = cluster.nodes()["rig"]
    assert [gpu["precisions"][0] for gpu in gpus(node)] == ["bf16", "fp16", "fp16", "fp32", "fp32"]
    assert [gpu["id"] for gpu in gpus(node)] == [facts["uuid"] for facts in cards]
    assert (node["driver_version"], node["cuda_version"]) == ("550.54.15", "12.4")
    assert int(gpus(node)[1]["memory_bytes"]) == 15360 << 20
    flags = ("--gpus", 2, "--precision", "fp16", "--set", "resources.gpu_memory=16GiB")
    assert cluster.json("plan", *flags, "--", "true")["starts_now"]


def test_the_mask_counts_in_pci_order(cluster):
    rig = fake_nvidia.machine(cluster.folder, card("a100", bus=0x81), card("1080", bus=0x03))
    cluster.start_agent("rig", env=rig)
    run = cluster.muster("run", "--gpus", 1, "--", "sh", "-c", SHOW_MASK)
    assert run.stdout == "PCI_BUS_ID 1 cuda\n"
    assert (
        cluster.muster("run", "--", "sh", "-c", 'echo "[${CUDA_VISIBLE_DEVICES-unset}]"').stdout
        == "[]\n"
    )


def test_an_agent_keeps_within_its_own_mask(cluster):
    cards = [card("t4"), card("t4"), card("t4")]
    rig = fake_nvidia.machine(cluster.folder, *cards)
    cluster.start_agent("rig", env={**rig, "CUDA_VISIBLE_DEVICES": "2"})
    assert [gpu["id"] for gpu in gpus(cluster.nodes()["rig"])] == [cards[2]["uuid"]]
    run = cluster.muster("run", "--gpus", 1, "--", "sh", "-c", SHOW_MASK)
    assert run.stdout == "PCI_BUS_ID 2 cuda\n"


def test_a_card_that_is_off_limits_is_not_counted_in_the_mask(cluster):
    rig = fake_nvidia.machine(cluster.folder, card("a100", errors={"*": 4}), card("t4"))
    assert "off limits" in cluster.start_agent("rig", env=rig).output()
    assert (
        cluster.muster("run", "--gpus", "all", "--", "sh", "-c", SHOW_MASK).stdout
        == "PCI_BUS_ID 0 cuda\n"
    )


def test_mig_slices_take_single_rank_jobs_by_uuid(cluster):
    slices = [fake_nvidia.mig_slice(), None, fake_nvidia.mig_slice()]
    cluster.start_agent("rig", env=fake_nvidia.machine(cluster.folder, card("a100", mig=slices)))
    found = gpus(cluster.nodes()["rig"])
    assert [(gpu["id"], int(gpu["memory_bytes"]) >> 20) for gpu in found] == [
        (s["uuid"], 4864) for s in slices if s
    ]
    assert "slice" in cluster.muster("submit", "--gpus", 2, "--", "true", code=3).stderr
    assert (
        cluster.muster("run", "--gpus", 1, "--", "sh", "-c", SHOW_MASK)
        .stdout.split()[1]
        .startswith("MIG-")
    )


def test_a_board_that_reports_no_memory_has_the_systems(cluster):
    board = card("a100", capability=(12, 1), errors={"MemoryInfo": 3, "MemoryInfo_v2": 3})
    cluster.start_agent("rig", env=fake_nvidia.machine(cluster.folder, board))
    node = cluster.nodes()["rig"]
    (gpu,) = gpus(node)
    assert (gpu["unified_memory"], gpu["memory_bytes"], gpu["fault"]) == (
        True,
        node["memory_bytes"],
        "",
    )


def test_a_job_gets_the_cards_that_nvlink_joins(cluster):
    cards = [card("v100"), card("v100", nvlinks=[2]), card("v100", nvlinks=[1], socket=1)]
    cluster.start_agent("rig", env=fake_nvidia.machine(cluster.folder, *cards))
    first, second, _ = gpus(cluster.nodes()["rig"])
    assert first["links"] == {cards[1]["uuid"]: "bridge", cards[2]["uuid"]: "system"}
    assert second["links"][cards[2]["uuid"]] == "nvlink"
    assert (
        "[0] PCI_BUS_ID 1,2 cuda"
        in cluster.muster("run", "--gpus", 2, "--", "sh", "-c", SHOW_MASK).stdout
    )


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs cores 0 and 1")
def test_each_rank_is_bound_near_its_gpu(cluster):
    fake_nvidia.plug_in(cluster.folder, bus=16, numa_node=1)
    fake_nvidia.plug_in(cluster.folder, bus=32, numa_node=0)
    rig = fake_nvidia.machine(cluster.folder, card("t4"), card("t4"))
    cluster.start_agent("rig", env={**rig, "HWLOC_SYNTHETIC": "numa:2 pu:1"})
    run = cluster.muster(
        "run", "--gpus", 2, "--", "python", "-c", "import os; print(*os.sched_getaffinity(0))"
    )
    assert sorted(run.stdout.splitlines()) == ["[0] 1", "[1] 0"]


def test_an_operator_can_override_a_verdict(cluster):
    rules = ["0:bf16=off", "GeForce GTX 1660:fp16=native"]
    config = cluster.write("agent.yaml", {"precision_override": rules})
    rig = fake_nvidia.machine(cluster.folder, card("a100"), card("1660"))
    cluster.start_agent("rig", "--config", config, env=rig)
    assert [gpu["precisions"] for gpu in gpus(cluster.nodes()["rig"])] == [["fp16", "fp32"]] * 2
    assert (
        "operator"
        in cluster.muster("submit", "--gpus", 1, "--precision", "bf16", "--", "true", code=3).stderr
    )


def test_an_idle_agent_measures_once_and_remembers(cluster):
    def measurement():
        return cluster.nodes()["a"]["devices"][0].get("measurement")

    agent = cluster.start_agent("a", env={"MUSTER_AGENT_NO_PROBE": None})
    first = wait_until(measurement)
    assert first["precisions"]["fp32"]["correct"]
    kill(agent)
    cluster.start_agent("a", env={"MUSTER_AGENT_NO_PROBE": None})
    assert wait_until(measurement) == first


def test_two_agents_never_offer_the_same_card(cluster):
    rig = fake_nvidia.machine(cluster.folder, card("t4"), card("t4"))
    cluster.start_agent("first", env=rig)
    assert "another agent" in cluster.start_agent("second", env=rig).output()
    assert [len(gpus(node)) for node in cluster.nodes().values()] == [2, 0]


def test_up_divides_the_cards(cluster):
    cards = [card("t4") for _ in range(3)]
    flags = ("--dir", cluster.folder / "up", "--agents", 2, "--listen", "127.0.0.1:0")
    rig = fake_nvidia.machine(cluster.folder, *cards)
    cluster.start_and_await("export MUSTER_CONFIG", "muster", "up", *flags, env=rig)
    cluster.env["MUSTER_CONFIG"] = str(cluster.folder / "up" / "admin.yaml")
    ids = [facts["uuid"] for facts in cards]
    offered = [[gpu["id"] for gpu in gpus(node)] for node in cluster.nodes().values()]
    assert offered == [ids[:2], ids[2:]]


def test_a_card_in_use_by_another_cluster_is_waited_for(cluster):
    rig = fake_nvidia.machine(cluster.folder, card("t4"))
    cluster.start_agent("rig", env=rig)
    gate, busy = cluster.gate(), cluster.folder / "busy"
    line = f"mkdir {busy}; echo holding; {gate.wait}; rmdir {busy}"
    private = cluster.start_and_await(
        "holding", "muster", "run", "--", "sh", "-c", line, env={**rig, "MUSTER_CONFIG": None}
    )
    job = cluster.submit(f"mkdir {busy}", "--gpus", 1)
    wait_until(lambda: gpus(cluster.nodes()["rig"])[0]["unavailable_reason"])
    wait_until(lambda: cluster.status(job)["state"] == "pending")
    gate.open()
    assert private.wait(TIMEOUT) == 0
    assert cluster.finish(job)["state"] == "succeeded"


def test_no_gpu_has_two_jobs_under_load(cluster):
    cluster.start_agent("t4", inventory=T4)
    mine = f"{cluster.folder}/gpu-$CUDA_VISIBLE_DEVICES"
    jobs = [
        cluster.submit(f"mkdir {mine} && sleep 0.1 && rmdir {mine}", "--gpus", 1) for _ in range(12)
    ]
    assert [cluster.finish(job)["state"] for job in jobs] == ["succeeded"] * 12


def test_a_private_run_takes_every_card_of_the_best_precision(machine):
    rig = fake_nvidia.machine(machine.folder, card("a100"), card("t4"), card("a100"))
    run = machine.muster(
        "run", "--", "sh", "-c", "echo $MUSTER_PRECISION $CUDA_VISIBLE_DEVICES", env=rig
    )
    assert sorted(run.stdout.splitlines()) == ["[0] bf16 0,2", "[1] bf16 0,2"]


def test_integrated_graphics_is_used_only_on_request(machine):
    root = machine.folder / "root"
    graphics = root / "sys/bus/pci/devices/0000:00:02.0"
    (graphics / "drm/renderD128").mkdir(parents=True)
    for name, value in {"vendor": "0x8086", "device": "0x64a0", "class": "0x030000"}.items():
        (graphics / name).write_text(value + "\n")
    (root / "dev/dri").mkdir(parents=True)
    (root / "dev/dri/renderD128").touch()
    show = ("--", "sh", "-c", "echo $MUSTER_DEVICE $ZE_AFFINITY_MASK $CUDA_VISIBLE_DEVICES")
    assert machine.muster("run", *show).stdout == "cpu\n"
    assert machine.muster("run", "--gpus", 1, *show).stdout == "xpu 0\n"
    rig = fake_nvidia.machine(machine.folder, card("t4"))
    assert machine.muster("run", *show, env=rig).stdout == "cuda 0\n"


def test_simulated_nodes_are_marked_and_need_consent(fleet):
    assert fleet.nodes()["t4"]["simulated"]
    assert "t4 (simulated)" in fleet.muster("nodes").stdout
    fleet.coordinator.terminate()
    assert fleet.coordinator.wait(TIMEOUT) == 0
    fleet.start_coordinator()
    refused = fleet.run("muster-agent", *fleet.agent_flags("new"), "--inventory", T4, code=1)
    assert "--allow-simulated" in refused.stderr


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("cpus: 4\ndevice: []\n", "line 2"),
        ("devices:\n  - {vendor: nvidia, model: T4}\n", "compute capability"),
        ("devices:\n  - {vendor: nvidia, arch: '8.0', precisions: [bf16]}\n", "precisions"),
        ("devices:\n  - {vendor: amd, arch: gfx90a, count: 9999}\n", "256"),
        ("", "needs `devices`"),
    ],
)
def test_a_bad_inventory_is_refused(cluster, text, complaint):
    flags = ("--inventory", cluster.write("bad.yaml", text))
    assert (
        complaint in cluster.run("muster-agent", *cluster.agent_flags("a"), *flags, code=2).stderr
    )
