"""GPUs that fail, hang or are filled by others; draining; and readings."""

import contextlib
import os
import shutil

import fake_nvidia
import psutil
import pytest
from fake_nvidia import card
from harness import BUILD, gpus, kill, wait_until


class Rig:
    """A node with two T4s, whose driver the test can change under the running agent."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.cards = [card("t4"), card("t4")]
        self.xids = []
        self.errors = {}

    def apply(self):
        return fake_nvidia.machine(
            self.cluster.folder, *self.cards, xids=self.xids, errors=self.errors
        )

    def start(self):
        return self.cluster.start_agent("rig", env=self.apply())

    def change(self, number, **facts):
        self.cards[number].update(facts)
        self.apply()

    def xid(self, number, code):
        self.xids.append((number, code))
        self.apply()

    def node(self):
        return self.cluster.nodes()["rig"]

    def gpu(self, number):
        return gpus(self.node())[number]

    def catch_up(self):
        """Until the coordinator has heard of every change so far."""
        for celsius in (self.cards[1].get("celsius", 0) + step for step in (1, 2)):
            self.change(1, celsius=celsius)
            wait_until(lambda c=celsius: self.gpu(1)["telemetry"].get("temperature_celsius") == c)

    def mask_of_a_new_job(self):
        return self.cluster.muster(
            "run", "--gpus", 1, "--", "printenv", "CUDA_VISIBLE_DEVICES"
        ).stdout.strip()

    def hold_first_card(self, then="exit 0"):
        """A job whose first attempt runs until the gate opens."""
        gate = self.cluster.gate(f"gate-{len(self.xids)}")
        line = f"echo on $CUDA_VISIBLE_DEVICES; [ $MUSTER_ATTEMPT = 1 ] || exit 0; {gate.wait}"
        job = self.cluster.submit(f"{line}; {then}", "--gpus", 1)
        self.cluster.await_output(job, "on 0\n")
        return job, gate


@pytest.fixture
def rig(cluster):
    return Rig(cluster)


def test_readings_reach_nodes_and_top(cluster, rig):
    rig.start()
    rig.change(0, load=87, used_mib=2048, celsius=66, milliwatts=69500)
    wait_until(lambda: rig.gpu(0).get("telemetry", {}).get("power_watts") == 69.5)
    rig.catch_up()
    assert rig.gpu(0)["telemetry"] == {
        "utilization_percent": 87,
        "memory_used_bytes": str(2 << 30),
        "temperature_celsius": 66,
        "power_watts": 69.5,
    }
    for command in ("nodes", "top"):
        assert "87% 2 GiB 66 C 70 W" in " ".join(cluster.muster(command).stdout.split())


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda rig: rig.xid(0, 79), "Xid 79"),
        (lambda rig: rig.change(0, ecc_errors=2), "2 uncorrectable ECC errors"),
        (lambda rig: rig.change(0, errors={"*": 15}), "fallen off the bus"),
        (lambda rig: rig.change(0, errors={"MemoryInfo": 16}), "NVML error 16"),
        (lambda rig: rig.change(0, remap_failed=1), "spare memory rows"),
    ],
)
def test_a_hardware_fault_moves_the_job_and_retires_the_card(cluster, rig, damage, reason):
    rig.start()
    job, _ = rig.hold_first_card()
    damage(rig)
    first, second = cluster.finish(job)["attempts"]
    assert (first["outcome"], second["outcome"]) == ("interrupted", "succeeded")
    assert reason in first["reason"]
    assert second["placement"]["nodes"][0]["device_ids"] == [rig.cards[1]["uuid"]]
    assert reason in cluster.muster("nodes").stdout
    waiting = cluster.submit("true", "--gpus", 2)
    assert reason in cluster.muster("why", waiting).stdout


def test_a_crash_that_a_fault_caused_is_not_the_jobs(cluster, rig):
    cluster.start_agent("rig", "--health-interval", "1m", env=rig.apply())
    job, gate = rig.hold_first_card(then="exit 1")
    rig.change(0, ecc_errors=1)
    gate.open()
    assert [a["outcome"] for a in cluster.finish(job)["attempts"]] == ["interrupted", "succeeded"]


def test_an_applications_xid_is_the_jobs_own_failure(cluster, rig):
    rig.start()
    job, gate = rig.hold_first_card(then="exit 1")
    for code in (13, 31, 43, 45, 63, 68, 94, 109, 109):
        rig.xid(0, code)
    rig.change(0, harmless_ecc_errors=9)
    rig.catch_up()
    gate.open()
    assert len(cluster.finish(job, code=1)["attempts"]) == 1
    assert rig.gpu(0)["fault"] == ""

    second, _ = rig.hold_first_card()
    rig.xid(0, 109)
    assert "under two jobs" in cluster.finish(second)["attempts"][0]["reason"]


def test_a_fault_lasts_through_restarts_until_an_undrain(cluster, rig):
    agent = rig.start()
    rig.xid(0, 48)
    rig.change(1, ecc_errors=1)
    wait_until(lambda: rig.gpu(0)["fault"] and rig.gpu(1)["fault"])
    kill(agent)
    rig.start()
    assert "Xid 48" in rig.gpu(0)["fault"]
    cluster.muster("undrain", "rig")
    assert cluster.muster("run", "--gpus", 2, "--", "true").returncode == 0
    rig.change(1, ecc_errors=2)
    wait_until(lambda: rig.gpu(1)["fault"])


@pytest.mark.parametrize("code", [8, 11, 15, 16, 999])
def test_a_card_that_is_bad_from_the_start_does_not_hide_the_other(rig, code):
    rig.cards[0]["errors"] = {"*": code}
    rig.start()
    assert (rig.node()["state"], bool(rig.gpu(0)["fault"])) == ("ready", True)
    assert rig.mask_of_a_new_job() == rig.cards[1]["uuid"]


@pytest.mark.parametrize("code", [3, 4, 13])
def test_a_query_that_fails_leaves_its_field_unknown(rig, code):
    queries = ("Name", "Temperature", "MemoryInfo_v2", "TotalEccErrors", "MigMode")
    rig.cards[0].update(celsius=50, errors=dict.fromkeys(queries, code))
    rig.start()
    gpu = rig.gpu(0)
    assert (gpu["model"], gpu["fault"], gpu["precisions"][0]) == ("NVIDIA GPU", "", "fp16")
    assert "temperature_celsius" not in gpu["telemetry"]


def test_a_card_that_hangs_is_passed_over_until_it_answers(rig):
    rig.start()
    rig.change(0, errors={"PowerUsage": "hang"})
    wait_until(lambda: "does not answer" in rig.gpu(0)["unavailable_reason"])
    assert rig.mask_of_a_new_job() == rig.cards[1]["uuid"]
    rig.change(0, errors={})
    wait_until(lambda: not rig.gpu(0)["unavailable_reason"])


@pytest.mark.parametrize(
    ("error", "reason"), [(18, "version mismatch"), (9, "no driver"), ("hang", "does not answer")]
)
def test_a_broken_driver_makes_an_unhealthy_node_until_it_is_mended(cluster, rig, error, reason):
    fake_nvidia.plug_in(cluster.folder, bus=16)
    rig.errors["Init"] = error
    assert reason in rig.start().output()
    assert rig.node()["state"] == "unhealthy"
    assert reason in rig.node()["state_reason"]
    cpu_job = cluster.submit("true")
    assert cluster.status(cpu_job)["state"] == "pending"
    rig.errors.clear()
    rig.apply()
    cluster.finish(cpu_job)
    assert [gpu["id"] for gpu in gpus(rig.node())] == [facts["uuid"] for facts in rig.cards]


def test_a_driver_upgrade_stops_new_jobs_but_not_running_ones(cluster, rig):
    libraries = cluster.folder / "libraries"
    libraries.mkdir()
    installed = shutil.copy(BUILD / "tests/fakes/libnvidia-ml.so.1", libraries)
    agent = cluster.start_agent("rig", env={**rig.apply(), "LD_LIBRARY_PATH": libraries})
    job, gate = rig.hold_first_card()

    def survey():
        with contextlib.suppress(psutil.NoSuchProcess):
            children = psutil.Process(agent.pid).children()
            return [child.pid for child in children if child.name() == "muster-survey"]
        return []

    before = survey()
    os.replace(shutil.copy(installed, libraries / "new"), installed)
    wait_until(lambda: survey() not in ([], before))
    rig.errors["Init"] = 18
    rig.apply()
    wait_until(lambda: rig.node()["state"] == "unhealthy")
    assert [(gpu["job_id"], gpu["fault"]) for gpu in gpus(rig.node())] == [(job, ""), ("", "")]
    gate.open()
    assert len(cluster.finish(job)["attempts"]) == 1


def test_a_private_run_does_not_fall_back_to_the_cpu_of_a_broken_machine(machine):
    broken = fake_nvidia.machine(machine.folder, card("t4"), errors={"Init": 18})
    assert "reboot" in machine.muster("run", "--", "true", env=broken, code=3).stderr
    machine.muster("run", "--", "true", env={**broken, "CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.parametrize(
    ("facts", "reason"),
    [({"used_mib": 14000}, "did not start"), ({"prohibited": True}, "refuse compute")],
)
def test_a_card_that_others_use_is_not_handed_out(rig, facts, reason):
    rig.cards[0].update(facts)
    rig.cards[1].update(used_mib=900)  # A desktop.
    rig.start()
    assert reason in rig.gpu(0)["unavailable_reason"]
    assert rig.mask_of_a_new_job() == "1"


def test_a_jobs_own_memory_is_no_strangers(cluster, rig):
    rig.start()
    job, gate = rig.hold_first_card()
    rig.change(0, used_mib=14000)
    rig.catch_up()
    rig.change(0, used_mib=0)
    gate.open()
    cluster.finish(job)
    assert rig.gpu(0)["unavailable_reason"] == ""


def test_draining_a_card_or_a_node_spares_running_jobs_and_lasts(cluster, rig):
    rig.start()
    job, gate = rig.hold_first_card()
    cluster.muster("drain", "rig", "--gpu", 0)
    cluster.muster("drain", "rig")
    cluster.restart_coordinator()
    wait_until(lambda: rig.node()["state"] == "draining")
    waiting = cluster.submit("echo $CUDA_VISIBLE_DEVICES", "--gpus", 1)
    assert "is drained" in cluster.muster("why", waiting).stdout
    gate.open()
    assert len(cluster.finish(job)["attempts"]) == 1

    cluster.muster("undrain", "rig")
    cluster.finish(waiting)
    assert cluster.logs(waiting) == "1\n"
    cluster.muster("undrain", "rig", "--gpu", rig.cards[0]["uuid"])
    assert rig.mask_of_a_new_job() == "0"
    assert "no GPU" in cluster.muster("drain", "rig", "--gpu", 2, code=1).stderr
    assert "no node" in cluster.muster("drain", "rug", code=1).stderr


def test_a_private_run_takes_the_cards_that_work_and_never_waits_for_broken_ones(machine):
    show = ("--", "printenv", "CUDA_VISIBLE_DEVICES")
    shared = fake_nvidia.machine(machine.folder, card("t4", used_mib=9000), card("t4"))
    assert machine.muster("run", *show, env=shared).stdout == "1\n"
    tolerant = {**shared, "MUSTER_FILLED_ABOVE": "10GiB"}
    flags = ("--set", "resources.gpu_memory=16GiB")
    assert "[1] 0,1" in machine.muster("run", *flags, *show, env=tolerant).stdout
    broken = fake_nvidia.machine(machine.folder, card("t4", ecc_errors=1))
    assert "nowhere else" in machine.muster("run", *show, env=broken, code=1).stderr
