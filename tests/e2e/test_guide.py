"""The installation guide, run as it is printed, under a real systemd."""

import re
from contextlib import ExitStack, closing

import pytest
from harness import ROOT, wait_until
from postgres_server import PASSWORD, PostgresServer
from systemd_machine import SystemdMachine

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

GUIDE = (ROOT / "docs/operate/install.md").read_text()
DYNAMIC_UIDS = range(61184, 65520)
ADMIN = "export MUSTER_CONFIG=/var/lib/muster/admin.yaml\n"
STATUS = "systemctl show muster-coordinator --value --property"
STORE = f"postgres://muster:{PASSWORD}@db.example.com/postgres"


def section(title):
    return re.search(rf"(?ms)^#+ {title}\n(.*?)(?=^##)", GUIDE)[1]


def blocks(text, language="sh"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


@pytest.fixture(scope="module")
def database():
    with closing(PostgresServer()) as server:
        server.folder.chmod(0o755)
        yield server


@pytest.fixture
def new_machine(tmp_path, packages, database):
    """Makes clean machines, with the tarballs in root's home."""
    (tmp_path / "backups").mkdir()
    shared = {packages: "/media", tmp_path / "backups": "/backups", database.folder: "/mnt/db"}
    with ExitStack() as machines:

        def make(name):
            made = machines.enter_context(closing(SystemdMachine(tmp_path / name, shared)))
            made.shell("ln -s /media/*.tar.* .")
            return made

        yield make


def unpack_control_plane(machine):
    machine.shell(re.sub(r"(?m)^.*# on nodes$", "", blocks(GUIDE)[0]))


def offer_database(machine):
    """At db.example.com, within the machine's own network."""
    machine.shell(
        "echo 127.0.0.1 db.example.com >>/etc/hosts; "
        "systemd-run --socket-property=ListenStream=127.0.0.1:5432 "
        "/lib/systemd/systemd-socket-proxyd /mnt/db/.s.PGSQL.5432"
    )


def run_as(user, command):
    return f'muster run --config {user}.yaml --workdir "$(mktemp -d)" -- {command}'


def test_its_blocks_make_a_cluster_and_its_advice_works(new_machine, database):
    machine = new_machine("first")
    probe = "ps -o uid= -C muster-coordinator >>/root/uids || true\n"
    said = machine.shell("set -x\n" + probe.join([*blocks(GUIDE), ""]), timeout=600)
    assert {"ada", "61001"} <= set(said.splitlines())
    assert re.search(r"(?m)^research +", said)
    uids = [int(uid) for uid in machine.shell("cat uids").split()]
    assert uids[0] in DYNAMIC_UIDS
    assert uids[-1] == 742
    private = "ada.yaml bob.yaml join.yaml /etc/muster/{join.yaml,coordinator.env} /backups/*"
    assert set(machine.shell(f"stat -c %a {private}").split()) == {"600"}
    assert machine.shell(run_as("ada", "id -un")) == "ada\n"

    # Both remedies in the agent's message.
    for user, start in [("cy", "useradd"), ("di", "muster user add")]:
        machine.shell(f"{ADMIN}muster user add {user} --role user >{user}.yaml")
        refusal = machine.run(run_as(user, "true")).stderr
        remedy = re.search(f"`({start}[^`]*)`", refusal)[1]
        machine.shell(ADMIN + remedy.replace("USER", user).replace("UID:GID", "61002:61002"))
        machine.shell(run_as(user, "true"))

    # The move to PostgreSQL, by the commands in its numbered steps.
    offer_database(machine)
    url = STORE + "?" + database.new_database().split("?")[1]
    steps = section("Two coordinators").split("\n1. ")[1]
    settings = re.sub("postgres://.*", url, blocks(steps, "ini")[0])
    commands = "\n".join(re.findall(r"`((?:muster|systemctl|export) [^`]*)`", steps))
    machine.shell(
        f"{ADMIN}echo '{settings}' >>/etc/muster/coordinator.env\n"
        + commands.replace("URL", f"'{url}'")
    )
    # As another machine's would, a second one has only the account in common with the first.
    machine.shell(
        "systemd-run --unit second --uid muster -p Type=notify "
        "-p EnvironmentFile=/etc/muster/coordinator.env /usr/local/bin/muster-coordinator "
        "--listen 127.0.0.1:7430 --http off"
    )
    assert "standing by" in machine.shell("systemctl show second --property StatusText")
    waiting = run_as("ada", "id -un").replace(" -- ", " --wait-for-hardware -- ")
    assert machine.shell(waiting) == "ada\n"

    # The restore, on a new machine.
    second = new_machine("second")
    unpack_control_plane(second)
    for name in ("root/ada.yaml", "etc/muster/coordinator.yaml"):
        second.shell(f"echo '{machine.shell(f'cat /{name}')}' >/{name}")
    second.shell(blocks(section("Back up"))[1])
    assert second.shell("muster whoami --config ada.yaml") == "ada (user)\n"


def test_restarts_by_systemd_leave_a_job_running(new_machine):
    machine = new_machine("only")
    unpack_control_plane(machine)
    machine.shell("".join(blocks(GUIDE)[1:4]))
    script = "echo started; until [ -e /run/gate ]; do sleep 0.1; done; echo ended"
    job = machine.shell(run_as("ada", f"sh -c '{script}'").replace(" run ", " submit ")).strip()
    wait_until(lambda: "started" in machine.shell(f"{ADMIN}muster logs {job}"))

    show = "systemctl show muster-agent muster-coordinator --value --property MainPID"
    old = set(machine.shell(show).split())
    machine.shell("systemctl restart muster-agent muster-coordinator; touch /run/gate")
    assert old.isdisjoint(machine.shell(show).split())
    machine.shell(f"{ADMIN}muster wait {job}")
    assert machine.shell(f"{ADMIN}muster logs {job}") == "started\nended\n"


def test_the_coordinator_comes_up_however_late_its_surroundings_are(new_machine, database):
    machine = new_machine("late")
    unpack_control_plane(machine)
    url = STORE + "?" + database.new_database().split("?")[1]

    def start(**settings):
        lines = "\n".join(f"MUSTER_COORDINATOR_{name.upper()}={v}" for name, v in settings.items())
        machine.shell(f"echo '{lines}' >/etc/muster/coordinator.env")
        return machine.succeeds("systemctl restart muster-coordinator")

    def await_status(text):
        wait_until(lambda: text in machine.shell(f"{STATUS} StatusText"))

    assert not start(listen="nonsense")
    assert machine.shell(f"{STATUS} ActiveState") == "failed\n"
    wait_until(lambda: "must be HOST:PORT" in machine.journal())

    # Each is mended only once the coordinator has failed on it.
    machine.shell(blocks(section("Two coordinators"))[0].replace("systemctl start", "#"))
    machine.shell("mount -t tmpfs -o mode=755 not-yet /shared")
    late = {
        "listen": "192.0.2.1:7420",
        "config": "/opt/rules.yaml",
        "shared_dir": "/shared/muster/data",
    }
    assert not start(**late, state_dir="/shared/muster", store=url)
    for complaint, cure in [
        ("/shared/muster: No such file", "umount /shared"),
        ("cannot read /opt/rules.yaml", "mkdir /opt; echo 'turn: 1h' >/opt/rules.yaml"),
        ("must be a folder", "install -d -o muster /shared/muster/data"),
        ("cannot listen on 192.0.2.1", "ip address add 192.0.2.1/32 dev lo"),
    ]:
        wait_until(lambda complaint=complaint: complaint in machine.journal())
        machine.shell(cure)
    await_status("could not translate host name")
    wait_until(lambda: machine.shell(f"{STATUS} ActiveState") == "active\n")
    machine.shell("echo 127.0.0.1 db.example.com >>/etc/hosts")
    await_status("Connection refused")
    offer_database(machine)
    await_status("listening on 192.0.2.1:7420")
    machine.shell("muster nodes --config /shared/muster/admin.yaml")

    assert not start(state_dir="/shared/muster", store=url.replace(PASSWORD, "wrong"))
    wait_until(lambda: "authentication failed" in machine.journal())

    # On every interface, it first has only loopback to name.
    machine.shell("ip address del 192.0.2.1/32 dev lo")
    assert start(listen="0.0.0.0:7420")
    machine.shell("ip link add eth0 type veth peer name eth1; ip link set eth0 up")
    machine.shell("ip address add 192.0.2.2/24 dev eth0")
    await_status("listening on 192.0.2.2:7420")
    machine.shell(f"{ADMIN}grep 192.0.2.2 /var/lib/muster/join.yaml; muster nodes")
