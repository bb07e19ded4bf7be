"""Runs Python as an agent would, without one."""

import json
import os
import re
import socket
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
HOOK = ROOT / "agent" / "hook"
SDK = ROOT / "sdk" / "python" / "src"
SCRIPTS = ROOT / "tests" / "e2e" / "frameworks"
TIMEOUT = int(os.environ.get("MUSTER_TEST_TIMEOUT", "120"))

T4 = {
    "MUSTER_PRECISION": "fp16",
    "MUSTER_GANG_PRECISIONS": "fp16,fp32",
    "MUSTER_NODE_PRECISIONS": "fp16,fp32",
    "MUSTER_WHY_NOT_BF16": "Tesla T4 would emulate bf16",
}
A100 = {
    "MUSTER_PRECISION": "bf16",
    "MUSTER_GANG_PRECISIONS": "bf16,fp16,fp32",
    "MUSTER_NODE_PRECISIONS": "bf16,fp16,fp32",
}
A100_BESIDE_T4 = A100 | {"MUSTER_PRECISION": "fp16", "MUSTER_GANG_PRECISIONS": "fp16,fp32"}
GTX_1660 = {
    "MUSTER_PRECISION": "fp32",
    "MUSTER_GANG_PRECISIONS": "fp32",
    "MUSTER_NODE_PRECISIONS": "fp32",
    "MUSTER_WHY_NOT_FP16": "GTX 1660 gives NaNs in fp16",
}
NVIDIA = {"MUSTER_DEVICE": "cuda", "MUSTER_VENDOR": "nvidia"}
SIMULATED = {"MUSTER_SIMULATED": "1", "MUSTER_DEVICE": "cpu"}


def environment(*path, **variables):
    inherited = {
        name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ
    }
    return {
        **inherited,
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        "PYTHONUNBUFFERED": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        **variables,
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass
class Result:
    codes: list
    output: str
    events: list

    def all(self, key):
        return [event[key] for event in self.events if key in event]

    def findings(self):
        return [(found["kind"], found.get("when", "now")) for found in self.all("finding")]

    def witnessed(self, key):
        lines = (line for line in self.output.splitlines() if line.startswith("WITNESS "))
        return [facts[key] for line in lines if key in (facts := json.loads(line[8:]))]


class ForkingPython:
    def __init__(self, modules, env):
        self.process = subprocess.Popen(
            [sys.executable, HERE / "forking_python.py", *modules],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def close(self):
        self.process.communicate()

    def run(self, folder, source, env=None, code=0, ranks=1):
        """Each rank is on a node of its own, and works in folder/RANK/work."""
        port, processes = free_port(), []
        nodes = [folder / str(rank) for rank in range(ranks)]
        for rank, node in enumerate(nodes):
            (node / "work").mkdir(parents=True, exist_ok=True)
            (node / "script.py").write_text(textwrap.dedent(source))
            (node / "events").touch()
            own = {"MUSTER_EVENTS": node / "events", "MUSTER_CHECKPOINT_DIR": node / "checkpoints"}
            own |= dict.fromkeys(("MUSTER_JOB_DIR", "MUSTER_LASTING_DIRS"), node)
            if ranks > 1:
                own |= dict.fromkeys(("RANK", "GROUP_RANK"), rank)
                own |= dict.fromkeys(("WORLD_SIZE", "PL_TRAINER_NUM_NODES"), ranks)
                own |= {"LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1, "TORCHELASTIC_RUN_ID": "job"}
                own |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
            variables = (own | (env or {})).items()
            processes.append(
                {
                    "script": str(node / "script.py"),
                    "folder": str(node / "work"),
                    "output": str(node / "output"),
                    "timeout": TIMEOUT,
                    "env": {k: str(v).replace("{node}", str(node)) for k, v in variables},
                }
            )
        print(json.dumps(processes), file=self.process.stdin, flush=True)
        codes = json.loads(self.process.stdout.readline())
        output = "".join((node / "output").read_text() for node in nodes)
        result = Result(
            codes,
            re.sub(r"\[Gloo\].*\n", "", output),
            [json.loads(line) for n in nodes for line in (n / "events").read_text().splitlines()],
        )
        assert result.codes == (code if isinstance(code, list) else [code] * ranks), result.output
        assert not [text for text in result.all("warning") if "hook could not" in text]
        return result
