"""A job's next attempt starts from a standby interpreter, unless a script could tell."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from framework_jobs import SCRIPTS, finish, witnessed
from harness import BIN, allows_namespaces, is_alive, kill, wait_until
from standby_jobs import WARM, await_standbys, install, ready_rank, standbys, submit, submit_script

LIBRARY = """
import atexit, os, sys, tempfile, warnings
PID = os.getpid()
SEEN = os.environ.get("SET_BEFORE_IMPORT"), os.environ["RANK"], sys.path[-1], list(sys.argv)
FOLDER = os.path.join(tempfile.gettempdir(), "made-at-import")
os.makedirs(FOLDER, exist_ok=True)
os.environ["SET_BY_LIBRARY"] = "1"
warnings.filterwarnings("ignore", "of the library")
atexit.register(print, "the library's exit handler")
print("the library's greeting")
def use():
    from . import lazy
def facts():
    return SEEN, os.path.isdir(FOLDER), lazy.PID == PID
def draw():
    return []
"""
WITH_TORCH = """
import numpy, numpy.random, torch
def use():
    from . import lazy
    torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
def facts():
    return SEEN, torch.get_num_threads(), (torch.ones(300, 300) @ torch.ones(300, 300)).sum().item()
def draw():
    return numpy.random.random(), torch.rand(1, dtype=torch.float64).item()
"""


def restart(cluster, job, meanwhile=lambda: None, code=0):
    """Returns the second attempt's output."""
    rank = ready_rank(cluster, job)
    await_standbys(cluster)
    meanwhile()
    os.kill(rank, signal.SIGKILL)
    finish(cluster, job, code)
    wait_until(lambda: not [p for p in cluster.processes() if p.pid not in daemons(cluster)])
    return cluster.logs(job).partition(f"READY {rank}\n")[2]


def daemons(cluster):
    return {process.pid for process in cluster.started}


def await_import(cluster, path):
    """Until a standby has been past the import that makes this file, and waits again."""
    (standby,) = await_standbys(cluster)
    wait_until(lambda: Path(f"{path}-{standby.pid}").exists())
    await_standbys(cluster)


def told(cluster, attempt, ranks):
    def look():
        found = (json.loads(path.read_text()) for path in cluster.folder.glob("told-*.json"))
        found = sorted((f for f in found if f["attempt"] == attempt), key=lambda f: f["rank"])
        return len(found) == ranks and found

    return wait_until(look)


def comparable(facts):
    """Without the values that belong to the attempt, which must be that attempt's own."""
    variables = facts["seen"]["environment"]
    folder = os.path.dirname(variables["MUSTER_EVENTS"])
    assert variables["TORCHELASTIC_RESTART_COUNT"] == str(facts["attempt"] - 1)
    text = json.dumps(facts["seen"]).replace(folder, "ATTEMPT")
    for name in ("MASTER_PORT", "PET_MASTER_PORT", "MUSTER_ATTEMPT", "MUSTER_RESTART_COUNT"):
        text = re.sub(rf'({name}(=|": ")){variables.get(name)}"', r'\1"', text)
    text = re.sub(r'(TORCHELASTIC_RESTART_COUNT(=|": "))\d', r"\1", text)
    return json.loads(re.sub(r"0x[0-9a-f]+", "", re.sub(rf"\b{facts['pid']}\b", "0", text)))


def compare_starts(cluster, command, library=LIBRARY, ranks=2):
    install(cluster, "library/__init__.py", library)
    install(cluster, "library/lazy.py", "import os, wave\nPID = os.getpid()")
    cluster.write("own_module.py", "import os\nPID = os.getpid()")
    shutil.copy(SCRIPTS / "observer.py", cluster.work)
    cluster.muster("secret", "set", "TOKEN", input="hush-hush-hush", stdin=None)
    job = submit(cluster, command, resources={"procs": ranks}, secrets=["TOKEN"], launch="per-gpu")
    cold = told(cluster, 1, ranks)
    templates = {process.pid for process in await_standbys(cluster, ranks)}
    os.kill(cold[0]["pid"], signal.SIGUSR1)
    warm = told(cluster, 2, ranks)
    for first, second in zip(cold, warm, strict=True):
        assert first["imported in"] == [first["pid"]] * 2
        assert second["imported in"][0] in templates, cluster.logs(job)
        assert second["imported in"][1] == second["pid"]
        expected, seen = comparable(first), comparable(second)
        for name in expected:
            assert seen[name] == expected[name], name
    for standby in templates:
        own = Path(f"/proc/{standby}/cgroup").read_text()
        assert "/muster-" not in own or own not in [facts["cgroups"] for facts in warm]
    numbers = [number for facts in cold + warm for number in facts["random"]]
    assert len(set(numbers)) == len(numbers)

    cluster.await_output(job, "the secret is", 2 * ranks)
    os.kill(warm[0]["pid"], signal.SIGUSR1)
    status = finish(cluster, job, code=1)
    causes = [attempt["root_cause"] for attempt in status["attempts"]]
    assert [(each["rank"], each["message"]) for each in causes] == [(0, causes[0]["message"])] * 2
    outputs = re.split(f"{WARM}.*\n", cluster.logs(job, "--rank", 0))
    assert outputs == [outputs[0]] * 2
    assert "RuntimeError: told to fail" in outputs[0]
    assert "hush" not in cluster.logs(job)
    wait_until(lambda: not any(map(is_alive, templates)))


@pytest.mark.parametrize(
    "command",
    [
        ["python", "observer.py", "an argument"],
        ["python", "-m", "observer"],
        "python observer.py $RANK",
    ],
    ids=["script", "module", "text"],
)
def test_a_script_sees_the_same_in_a_warm_start_as_in_a_cold_one(one_node, command):
    compare_starts(one_node, command)


def test_so_does_one_that_uses_torch_and_numpy(one_node):
    compare_starts(one_node, ["python", "observer.py"], LIBRARY + WITH_TORCH, ranks=1)


def test_so_does_one_that_is_not_confined(cluster):
    cluster.start_agent("a", "--no-confine")
    compare_starts(cluster, ["python", "observer.py"], ranks=1)


def test_a_file_that_the_script_leaves_open_is_flushed(one_node):
    script = "import library\ndef cycle(): pass\nout = open('result', 'w')\nout.write('whole')"
    job = submit_script(one_node, script)
    assert WARM in restart(one_node, job)
    assert one_node.fetch(job)["result"] == b"whole"


def test_one_standby_serves_failure_after_failure_with_fresh_seeds(one_node):
    script = """
import library, os, random, signal
name = os.environ["MUSTER_ATTEMPT"]
open(os.environ["MUSTER_CHECKPOINT_DIR"] + "/" + name, "w").write(name)
open(os.environ["MUSTER_EVENTS"], "a").write('{"checkpoint": "%s"}\\n' % name)
print("DREW", library.PID, random.random(), library.numpy.random.random(), "READY", os.getpid())
signal.pause()
"""
    job = submit_script(one_node, script, "import numpy.random, random", restarts=3)
    for attempt in range(1, 4):
        rank = ready_rank(one_node, job, attempt)
        (standby,) = await_standbys(one_node)
        wait_until(lambda name=str(attempt): one_node.status(job)["checkpoint"] == name)
        os.kill(rank, signal.SIGKILL)
    ready_rank(one_node, job, 4)
    drawn = re.findall(r"DREW (\d+) (\S+) (\S+)", one_node.logs(job))
    assert [int(each[0]) for each in drawn[1:]] == [standby.pid] * 3
    assert len({number for each in drawn for number in each[1:]}) == 8
    assert one_node.muster("exec", job, "--", "printenv", "MUSTER_ATTEMPT").stdout == "4\n"
    one_node.muster("stop", job)
    wait_until(lambda: not is_alive(standby.pid))


OUT_OF_TURN = 'import os\nif os.environ["MUSTER_ATTEMPT"] == "2": import other\nimport library'
# By what the library does as it is imported, and what the script does.
DOUBTS = {
    "port": ("os.environ['MASTER_PORT']", "import library", "it reads MASTER_PORT"),
    "native-read": (
        "import ctypes; ctypes.CDLL(None).getenv(b'MUSTER_ATTEMPT')",
        "import library",
        "it reads MUSTER_ATTEMPT",
    ),
    "gpu": (
        "import ctypes; ctypes.CDLL(None).getenv(b'CUDA_VISIBLE_DEVICES')",
        "import library",
        "it starts a GPU's runtime",
    ),
    "thread": (
        "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()",
        "import library",
        "it starts a thread",
    ),
    "file": ("FILE = open(os.devnull)", "import library", "it changes the open files"),
    "seed": ("import random; random.seed(1)", "import library", "the random generator of random"),
    "write": ("open('made', 'w').close()", "import library", "it writes made"),
    "own-code": ("import own", "import library", "it imports own, which is not in site-packages"),
    "patch": ("", "import json\njson.dumps = print\nimport library", "train.py:2 runs before it"),
    "logging": (
        "",
        "import logging\nlogging.basicConfig()\nimport library",
        "the script has changed the root logger",
    ),
    "variable": (
        "VALUE = int(os.environ['CHOICE']) - 1",
        "import os\nos.environ['CHOICE'] = os.environ['MUSTER_ATTEMPT']\nimport library",
        "now imports library with another environment",
    ),
    "order": ("", OUT_OF_TURN, "now imports other before library"),
}


@pytest.mark.parametrize(("library", "script", "reason"), DOUBTS.values(), ids=DOUBTS)
def test_where_an_import_is_in_doubt_the_start_is_cold(one_node, library, script, reason):
    install(one_node, "other.py", "")
    one_node.write("own.py", "")
    output = restart(one_node, submit_script(one_node, script, library))
    assert re.search(f"muster: cold start.* because .*{reason}", output), output
    assert "imported here 1" in output


def test_a_package_that_the_script_imports_after_using_another_is_imported_afresh(one_node):
    install(one_node, "first.py", "MODE = 0\ndef choose(mode):\n    global MODE\n    MODE = mode")
    script = "import first\nfirst.choose(7)\nimport library"
    output = restart(one_node, submit_script(one_node, script, "from first import MODE as VALUE"))
    assert WARM in output
    assert "library cannot be imported in advance: train.py:2 runs before it" in output
    assert "imported here 7" in output


@pytest.mark.parametrize("change", ["module", "new-package", "shadow", "secret"])
def test_what_has_changed_since_the_standby_began_is_noticed(one_node, change):
    library = (
        "try:\n    from extra import VALUE\nexcept ImportError:\n"
        "    VALUE = len(os.environ['TOKEN']) // 8\n"
        f"open('{one_node.folder}/imported-%d' % PID, 'w').close()"
    )
    one_node.muster("secret", "set", "TOKEN", input="8 letter", stdin=None)
    job = submit_script(one_node, library=library, secrets=["TOKEN"])

    def make_change():
        await_import(one_node, one_node.folder / "imported")
        if change == "module":
            install(one_node, "library.py", "import os\nPID = os.getpid()\nVALUE = 2")
        elif change == "new-package":
            install(one_node, "extra.py", "VALUE = 2")
        elif change == "shadow":
            one_node.muster("exec", job, "--", "sh", "-c", "echo VALUE = 2 > extra.py")
        else:
            one_node.muster("secret", "set", "TOKEN", input="16 letters, this", stdin=None)

    output = restart(one_node, job, make_change)
    assert re.search("muster: cold start, because .* has changed", output), output
    assert "imported here 2" in output


def test_a_command_that_names_a_variable_of_the_attempt_starts_cold(one_node):
    script = "import library, sys\nprint('given', sys.argv[1])"
    job = submit_script(one_node, script, command="python train.py $MUSTER_ATTEMPT")
    output = restart(one_node, job)
    assert "cold start, because the command uses MUSTER_ATTEMPT" in output
    assert "given 2" in output


@pytest.mark.parametrize("flags", [[], ["--no-confine"]], ids=["confined", "unconfined"])
def test_a_standby_that_is_still_importing_when_its_attempt_fails_begins_again(cluster, flags):
    cluster.start_agent("a", *flags)
    gate, is_held = cluster.gate(), cluster.folder / "held"
    library = f"""
if b"MUSTER_IS_STANDBY" in open("/proc/self/environ", "rb").read():
    open("{is_held}", "w").close()
    while not os.path.exists("{gate.path}"):
        __import__("time").sleep(0.01)
VALUE = int(os.path.samefile(".", os.environ["PWD"]))
"""
    job = submit_script(cluster, library=library)
    wait_until(is_held.exists)
    os.kill(ready_rank(cluster, job), signal.SIGKILL)
    wait_until(lambda: cluster.status(job)["attempts"][-1]["number"] == 2)
    wait_until(lambda: cluster.status(job)["attempts"][-1]["phase"] == "running")
    gate.open()
    finish(cluster, job)
    assert "imported in advance 1" in cluster.logs(job)


def test_a_standby_that_has_died_leaves_a_cold_start(one_node):
    def kill_standby():
        (standby,) = standbys(one_node)
        standby.kill()
        wait_until(lambda: not standby.is_running())

    assert "imported here 1" in restart(one_node, submit_script(one_node), kill_standby)


def test_a_standby_is_not_waited_for_when_its_job_succeeds(one_node):
    gate = one_node.gate()
    script = f"import library, os\nos.system('{gate.wait}')\nraise SystemExit"
    job = submit_script(one_node, script)
    (standby,) = await_standbys(one_node)
    standby.suspend()
    gate.open()
    assert not one_node.finish(job)["attempts"][0].get("warnings")
    assert not is_alive(standby.pid)


def test_a_new_agent_adopts_warm_ranks_and_their_standby_ends_with_the_old_one(one_node):
    script = "import library, os, signal\nprint('READY', os.getpid())\nsignal.pause()"
    job = submit_script(one_node, script)
    first = ready_rank(one_node, job)
    (standby,) = await_standbys(one_node)
    os.kill(first, signal.SIGKILL)
    second = ready_rank(one_node, job, 2)
    assert WARM in one_node.logs(job)
    supervisor = psutil.Process(second).parent()
    kill(one_node.agents["a"])
    wait_until(lambda: not is_alive(standby.pid))
    one_node.start_agent("a")
    supervisor.suspend()  # Only an agent that knows it by its command line lets it go on.
    wait_until(lambda: supervisor.status() != psutil.STATUS_STOPPED)
    os.kill(second, signal.SIGSEGV)
    status = one_node.finish(job, code=None)
    assert "signal 11" in status["attempts"][1]["root_cause"]["message"]


def assert_gets_no_standby(cluster, job):
    """A second job gets one only after the supervisor has looked at the first."""
    rank = ready_rank(cluster, job)
    submit_script(cluster, env={"MUSTER_STANDBY_SECONDS": "1.5"})
    (standby,) = await_standbys(cluster)
    assert standby.environ()["MUSTER_JOB_ID"] != job
    os.kill(rank, signal.SIGKILL)


@pytest.mark.parametrize(
    "fields",
    [
        {"env": {"MUSTER_STANDBY_SECONDS": "never"}},
        {"env": {"MUSTER_STANDBY_SECONDS": "3600"}},
        {"restarts": 0},
        {"command": ["sh", "-c", "echo prepared; exec python train.py"]},
    ],
    ids=["off", "young", "no-restarts", "wrapper"],
)
def test_some_jobs_get_no_standby(one_node, fields):
    assert_gets_no_standby(one_node, submit_script(one_node, **fields))


def test_a_senseless_delay_is_refused(one_node):
    job = submit_script(one_node, env={"MUSTER_STANDBY_SECONDS": "soon"}, restarts=0)
    message = one_node.finish(job, code=None)["attempts"][0]["root_cause"]["message"]
    assert 'MUSTER_STANDBY_SECONDS is "soon"; give a number' in message


@pytest.mark.skipif(not allows_namespaces(), reason="needs a namespace, to show little memory")
def test_a_standby_ends_when_memory_runs_short(cluster):
    memory = cluster.folder / "meminfo"
    memory.write_text("MemTotal: 64000000 kB\nMemAvailable: 60000000 kB\n")
    line = f'mount --bind {memory} /proc/meminfo && exec "$@"'
    agent = [BIN / "muster-agent", *cluster.agent_flags("a"), "--no-confine"]
    unshare = [shutil.which("unshare"), "--user", "--map-root-user", "--mount"]
    cluster.start_and_await("joined", *unshare, "sh", "-c", line, "sh", *agent)

    def take_memory():
        with memory.open("r+") as file:
            file.write("MemTotal: 64000000 kB\nMemAvailable: 00100000 kB\n")
        wait_until(lambda: not standbys(cluster))

    assert "imported here 1" in restart(cluster, submit_script(cluster), take_memory)


@pytest.mark.slow
@pytest.mark.parametrize("script", ["with_trainer.py", "with_lightning.py"])
def test_a_framework_that_resumes_warm_ends_with_the_weights_of_an_undisturbed_run(
    one_node, script
):
    shutil.copytree(SCRIPTS, one_node.work, dirs_exist_ok=True)
    fields = {"resources": {"procs": 2}}
    undisturbed = submit(one_node, f"python {script}", restarts=0, **fields)
    finish(one_node, undisturbed)
    job = submit(one_node, f"python {script}", {"PAUSE_AT": "5"}, **fields)
    ((paused,),) = wait_until(lambda: witnessed(one_node, job, "paused"))
    await_standbys(one_node, 2)
    os.kill(paused, signal.SIGKILL)
    finish(one_node, job)
    output = one_node.logs(job)
    assert output.count(WARM) == 2, output
    assert "cold start" not in output
    assert "cannot be imported" not in output
    assert witnessed(one_node, job, "weights") == witnessed(one_node, undisturbed, "weights")


def test_a_standby_that_is_still_starting_when_its_attempt_ends_is_used_all_the_same(one_node):
    waits = (
        "import os, time\n"
        "held = os.environ['TELL_TO'] + '/held'\n"
        "if 'MUSTER_IS_STANDBY' in os.environ and not os.path.exists(held):\n"
        "    open(held, 'w').close()\n"
        "    folder = os.getcwd()\n"
        "    while os.path.exists(folder) and os.path.samefile(folder, '.'):\n"
        "        time.sleep(0.01)\n"
    )
    install(one_node, "sitecustomize.py", waits)
    job = submit_script(one_node)
    rank = ready_rank(one_node, job)
    wait_until((one_node.folder / "held").exists)
    os.kill(rank, signal.SIGKILL)
    finish(one_node, job)
    assert "imported in advance" in one_node.logs(job)
