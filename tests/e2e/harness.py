"""Runs Muster's real programs in a scratch folder, and cleans up after them."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("MUSTER_BUILD_DIR", "build/cpu")
BIN = BUILD / "bin"
A100 = ROOT / "examples" / "inventories" / "a100.yaml"
T4 = ROOT / "examples" / "inventories" / "t4.yaml"
SAMPLE_TEXT = ROOT / "examples" / "tiny" / "sample.txt"
TIMEOUT = int(os.environ.get("MUSTER_TEST_TIMEOUT", "120"))


def wait_until(condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return value


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@functools.cache
def allows_namespaces():
    command = ["unshare", "--user", "--map-root-user", "--mount", "true"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


class Machine:
    """A home folder, a working folder, and the processes started there."""

    def __init__(self, folder):
        self.folder = folder
        self.work = folder / "work"
        self.started = []
        self.bin = BIN
        for name in ("work", "home", "tmp"):
            (folder / name).mkdir()
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            # The same results on a machine with GPUs, or with a busy CPU.
            "CUDA_VISIBLE_DEVICES": "",
            "MUSTER_SYSFS_ROOT": str(folder / "root"),
            "MUSTER_AGENT_NO_PROBE": "true",
            # The same for root, whose agents would otherwise run jobs as their users.
            "MUSTER_AGENT_RUN_AS": "self",
        }
        if not allows_namespaces():
            # Under an allow-list, tests' jobs could not write beside the state folders.
            self.env |= {"MUSTER_AGENT_NO_CONFINE": "true", "MUSTER_AGENT_MIX_USERS": "true"}
        if "LD_LIBRARY_PATH" in os.environ:
            self.env["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]

    def environment(self, changes=None):
        """None removes a variable."""
        return {k: str(v) for k, v in {**self.env, **(changes or {})}.items() if v is not None}

    def run(self, program, *args, code=0, env=None, text=True, **options):
        result = subprocess.run(
            [self.bin / program, *map(str, args)],
            env=self.environment(env),
            capture_output=True,
            text=text,
            timeout=TIMEOUT,
            check=False,
            **{"cwd": self.work, "stdin": subprocess.DEVNULL, **options},
        )
        assert code in (None, result.returncode), (result.stderr, result.stdout[-2000:])
        return result

    def muster(self, *args, **options):
        return self.run("muster", *args, **options)

    def start(self, program, *args, env=None):
        """In the background. `output()` gives what it has written so far."""
        log = self.folder / f"{Path(program).name}-{len(self.started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [self.bin / program, *map(str, args)],
                env=self.environment(env),
                cwd=self.work,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        process.output = log.read_text
        self.started.append(process)
        return process

    def start_and_await(self, text, program, *args, env=None):
        process = self.start(program, *args, env=env)
        wait_until(lambda: text in process.output() or process.poll() is not None)
        assert text in process.output(), process.output()
        return process

    def write(self, name, content):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        return path

    def gate(self, name="gate"):
        return Gate(self.folder / name)

    def processes(self):
        """All that were started from here, directly or not."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_supervisor = f"{self.folder}/" in " ".join(process.cmdline())
                if is_supervisor or process.environ().get("HOME") == self.env["HOME"]:
                    found.append(process)
        return found

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()
        while left := self.processes():
            for process in left:
                with contextlib.suppress(psutil.Error):
                    process.kill()


class Gate:
    """Holds a job's shell until the test lets it go on."""

    def __init__(self, path):
        self.path = path
        self.wait = f"until [ -e {path} ]; do sleep 0.02; done"

    def open(self):
        self.path.touch()


class Cluster(Machine):
    """A machine with a coordinator, which its `muster` commands talk to."""

    def __init__(self, folder):
        super().__init__(folder)
        self.state = folder / "coordinator"
        self.address = "127.0.0.1:0"
        self.coordinator = None
        self.agents = {}
        self.store = None  # A postgres:// URL, or None for SQLite.
        self.blob_store = None  # An s3:// URL, or None for folders.
        self.store_env = {}  # Only coordinators get it.
        self.env["MUSTER_CONFIG"] = str(self.state / "admin.yaml")

    def start_coordinator(self, *flags):
        """Again on the same port, after the first time."""
        self.coordinator = self.start_and_await(
            "listening on",
            "muster-coordinator",
            *("--state-dir", self.state, "--listen", self.address, *self.store_flags(), *flags),
        )
        self.address = self.connection("admin")["address"]

    def store_flags(self):
        flags = {"--store": self.store, "--blob-store": self.blob_store}
        return [word for flag, value in flags.items() if value for word in (flag, value)]

    def use_bucket(self, s3, endpoint=None):
        self.s3 = s3
        self.blob_store = s3.new_folder()
        self.store_env = s3.environment(endpoint)

    def run(self, program, *args, env=None, **options):
        return super().run(program, *args, env=self.with_store_env(env, program, *args), **options)

    def start(self, program, *args, env=None):
        return super().start(program, *args, env=self.with_store_env(env, program, *args))

    def with_store_env(self, env, program, *args):
        needs_store = program == "muster-coordinator" or args[:1] == ("restore",)
        return {**self.store_env, **(env or {})} if needs_store else env

    def restart_coordinator(self, *flags):
        kill(self.coordinator)
        self.start_coordinator("--allow-simulated", *flags)

    def blob_digests(self):
        """Of the blobs that have a file or an object of their own."""
        if not self.blob_store:
            return {path.name for path in self.state.glob("blobs/??/*")}
        bucket, prefix = self.blob_store.removeprefix("s3://").split("/", 1)
        return {key.rpartition("/")[2] for key in self.s3.objects(bucket, f"{prefix}/blobs/")}

    def connection(self, role):
        return yaml.safe_load((self.state / f"{role}.yaml").read_text())

    def add_user(self, name, role="user", *flags):
        """The flags that make a `muster` command that user's."""
        config = self.folder / f"{name}.yaml"
        config.write_text(self.muster("user", "add", name, "--role", role, *flags).stdout)
        return "--config", config

    def agent_flags(self, name):
        join = self.state / "join.yaml"
        return ["--join", join, "--state-dir", self.folder / name, "--name", name]

    def start_agent(self, name, *flags, inventory=None, env=None):
        flags = [
            *self.agent_flags(name),
            *flags,
            *(["--inventory", inventory] if inventory else []),
        ]
        self.agents[name] = self.start_and_await("joined", "muster-agent", *flags, env=env)
        return self.agents[name]

    def json(self, *args):
        return json.loads(self.muster(args[0], "-o", "json", *args[1:]).stdout)

    def submit(self, line, *flags):
        return self.muster("submit", *flags, "--", "sh", "-c", line).stdout.strip()

    def status(self, job):
        return self.json("status", job)

    def nodes(self):
        return {node["name"]: node for node in self.json("nodes")["nodes"]}

    def logs(self, job, *flags):
        return self.muster("logs", job, *flags).stdout

    def await_output(self, job, text, count=1):
        wait_until(lambda: self.logs(job).count(text) >= count)
        return self.logs(job)

    def finish(self, job, code=0):
        self.muster("wait", job, code=code)
        return self.status(job)

    def fetch(self, job, *flags):
        """The job's files, as {path: bytes}."""
        target = self.folder / "fetched" / "".join(map(str, (job, *flags)))
        self.muster("fetch", job, "--to", target, *flags)
        files = (path for path in target.rglob("*") if path.is_file())
        return {str(path.relative_to(target)): path.read_bytes() for path in files}


def kill(process):
    process.send_signal(signal.SIGKILL)
    process.wait()


def gpus(node):
    return [device for device in node["devices"] if device["vendor"] != "cpu"]


def nodes_of(job, attempt=-1):
    return [share["node"] for share in job["attempts"][attempt]["placement"]["nodes"]]
