"""A sandbox with a clean root, whose first process is systemd."""

import os
import shutil
import subprocess

import psutil
import pytest
from harness import TIMEOUT, wait_until
from sandbox import SCRIPTS, SYSTEM_PATH, Sandbox

ENVIRONMENT = {"PATH": f"/usr/local/bin:{SYSTEM_PATH}", "HOME": "/root"}


class SystemdMachine(Sandbox):
    def __init__(self, folder, shared):
        """`shared` maps folders of this machine to their places inside."""
        if not (os.path.exists("/lib/systemd/systemd") and os.path.islink("/bin")):
            pytest.skip("needs systemd, and a merged /usr")
        folder.mkdir()
        super().__init__(folder, *(f"{outside}:{inside}" for outside, inside in shared.items()))

    def boot(self, script):
        join = "".join(f"echo $$ >{group}/cgroup.procs; " for group in self.groups)
        unshare = "unshare --cgroup --ipc --mount --net --pid --uts --mount-proc --kill-child"
        line = f'{join}exec setpriv --pdeathsig KILL {unshare} "$@" >boot.log 2>&1'
        self.process = subprocess.Popen(
            ["sh", "-ec", line, "sh", SCRIPTS / "init.sh", *script],
            cwd=self.folder,
            env={"PATH": SYSTEM_PATH},
            stdin=subprocess.DEVNULL,
        )
        self.init = wait_until(self.find_systemd)
        wait_until(lambda: self.succeeds("systemctl is-active multi-user.target"))

    def find_systemd(self):
        """Commands may enter only once it has left this machine's root."""
        assert self.process.poll() is None, (self.folder / "boot.log").read_text()
        children = psutil.Process(self.process.pid).children()
        return next((child for child in children if child.name() == "systemd"), None)

    def run(self, script, timeout=TIMEOUT):
        nsenter = shutil.which("nsenter", path=SYSTEM_PATH)
        enter = [nsenter, f"--target={self.init.pid}", "--all", "--root", "--wd"]
        return subprocess.run(
            [*enter, "bash", "-euo", "pipefail", "-c", f"umask 022; cd; {script}"],
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )

    def succeeds(self, script):
        return self.run(script).returncode == 0

    def shell(self, script, **options):
        """Returns its output."""
        done = self.run(script, **options)
        assert done.returncode == 0, "\n".join([done.stdout, done.stderr, self.journal()])
        return done.stdout

    def journal(self):
        return self.run("journalctl --no-pager --lines 60 --output cat").stdout

    def close(self):
        if self.process is not None:
            self.process.kill()
        super().close()
