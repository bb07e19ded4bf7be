"""A machine within this one, for daemons that take a whole machine for theirs.

It has its own processes, mounts, control groups, /etc and /var, and a network that leads nowhere.
"""

import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from harness import wait_until

SCRIPTS = Path(__file__).with_name("sandboxed")
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def own_control_groups():
    """Folders under which this process may make groups, one for each hierarchy."""
    top = Path("/sys/fs/cgroup")
    if (top / "cgroup.controllers").exists():
        return [top]  # In version 2, a group with processes has no controllers to hand down.
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    folders = (
        top / (kind.removeprefix("name=") or "unified") / path[1:] for _, kind, path in lines
    )
    return [folder for folder in folders if folder.is_dir()]


def remove_group(group):
    try:
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)
    except OSError:
        return False  # Its last processes are still ending.
    return True


class Sandbox:
    def __init__(self, folder, *script):
        self.folder = folder
        self.groups = []
        self.process = None
        if os.geteuid() != 0 or not shutil.which("ip", path=SYSTEM_PATH):
            pytest.skip("needs root and iproute2")
        try:
            self.make_groups()
            self.boot(script)
        except BaseException:
            self.close()
            raise

    def make_groups(self):
        for parent in own_control_groups():
            group = parent / f"muster-test-{os.getpid()}-{self.folder.name}"
            try:
                group.mkdir()
            except OSError:
                pytest.skip("needs control groups that it may write to")
            self.groups.append(group)
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (parent / name).exists():
                    (group / name).write_text((parent / name).read_text())

    def boot(self, script):
        join = "".join(f"echo $$ >{group}/cgroup.procs; " for group in self.groups)
        unshare = "unshare --cgroup --ipc --mount --net --pid --uts --mount-proc --kill-child"
        self.process = subprocess.Popen(
            ["sh", "-ec", f'{join}exec {unshare} "$@"', "sh", SCRIPTS / "boot.sh", *script],
            cwd=self.folder,
            env={"PATH": SYSTEM_PATH, "HOME": str(self.folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.process.stdout.readline() == b"ready\n", (self.folder / "boot.log").read_text()
        (self.init,) = psutil.Process(self.process.pid).children()

    def enter(self, folder):
        """The start of a command that runs inside."""
        nsenter = shutil.which("nsenter", path=SYSTEM_PATH)
        return [nsenter, f"--target={self.init.pid}", "--all", "env", f"--chdir={folder}"]

    def listen(self, address):
        """A socket of this process's, in the sandbox's network."""

        def on_own_thread():
            with open(f"/proc/{self.init.pid}/ns/net") as network:
                os.setns(network)
            return socket.create_server((address, 0))

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(on_own_thread).result()

    def close(self):
        if self.process is not None:
            self.process.communicate()
        for group in self.groups:
            wait_until(lambda: remove_group(group))  # noqa: B023
        shutil.rmtree(self.folder / "private", ignore_errors=True)
