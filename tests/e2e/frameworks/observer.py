"""Tells all that a script can see of how it was started, and fails when it gets SIGUSR1."""
# ruff: noqa: E402

import atexit
import os
import sys

atexit.register(print, "the script's exit handler")
modules_at_start = list(sys.modules)
os.environ["SET_BEFORE_IMPORT"] = "early"
sys.path.append("appended")

import json
import random
import resource
import signal
import subprocess
import tempfile
import threading
import warnings

warnings.filterwarnings("ignore", "unheard of")
modules_before_packages = list(sys.modules)

import library
import own_module


def proc(name):
    with open(f"/proc/self/{name}") as file:
        return file.read()


def descriptors():
    links = {name: f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")}
    found = {name: link for name, link in links.items() if os.path.lexists(link)}
    return {
        name: (os.readlink(link).partition(":[")[0], os.get_inheritable(int(name)))
        for name, link in found.items()
    }


def observe():
    modules_after_imports = list(sys.modules)
    library.use()
    kept = ("Name", "Umask", "Uid", "Gid", "Groups", "Sig", "Cap", "NoNewPrivs", "Cpus", "Threads")
    status = [line for line in proc("status").splitlines() if line.startswith(kept)]
    with open("written", "a") as file, tempfile.TemporaryFile():
        file.write("x")
    return {
        "modules": [modules_at_start, modules_before_packages, modules_after_imports],
        "modules after use": list(sys.modules),
        "library": library.facts(),
        "arguments": [sys.argv, proc("cmdline"), repr(sys.flags), sys.executable],
        "main": [__name__, __file__, __spec__ and __spec__.name, sorted(globals())],
        "path": [sys.path, os.getcwd(), os.path.samefile(".", os.getcwd())],
        "finders": [type(each).__name__ for each in sys.meta_path if "Reveal" not in repr(each)],
        "environment": dict(os.environ),
        "environment in /proc": sorted(proc("environ").split("\0")),
        "environment of a child": sorted(subprocess.check_output("env", text=True).splitlines()),
        "filters": repr(warnings.filters),
        "streams": [(repr(s), s.seekable(), s.line_buffering) for s in (sys.stdin, sys.stdout)],
        "descriptors": descriptors(),
        "status": [line for line in status if not line.startswith("SigQ")],
        "signals": [repr(signal.getsignal(number)) for number in signal.valid_signals()],
        "limits": [resource.getrlimit(kind) for kind in range(16) if kind != 10],
        "priority": [os.getpriority(os.PRIO_PROCESS, 0), proc("oom_score_adj")],
        "family": [os.getppid(), os.getpgrp() == os.getpid(), os.getsid(0)],
        "thread": [threading.current_thread().name, threading.main_thread().native_id],
        "cgroups": [line.count("/muster-") for line in proc("cgroup").splitlines()],
        "agent's files": sorted(os.listdir(os.path.dirname(os.environ["MUSTER_JOB_DIR"]))),
    }


def fail(*_):
    raise RuntimeError("told to fail")


told = {
    "seen": observe(),
    "attempt": int(os.environ["MUSTER_ATTEMPT"]),
    "rank": int(os.environ["RANK"]),
    "pid": os.getpid(),
    "imported in": [library.PID, own_module.PID],
    "random": [random.random(), *library.draw()],
    "cgroups": proc("cgroup"),
}
signal.signal(signal.SIGUSR1, fail)
with open(os.path.join(os.environ["TELL_TO"], f"told-{os.getpid()}"), "w") as file:
    json.dump(told, file)
os.rename(file.name, file.name + ".json")
print("the secret is", os.environ.get("TOKEN"))
signal.pause()
