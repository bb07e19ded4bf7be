"""The quickstart, run as it is printed."""

import re
import shutil

from harness import BIN, ROOT

PAGE = (ROOT / "docs/start/quickstart.md").read_text()
# What differs between runs and machines: a job's id, its run time, and this machine's own CPU.
VARYING = r"j-[0-9a-f]+|after \d+s|runs in .* CPU ranks on .*"


def blocks(language):
    return "".join(re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGE))


def steady_lines(text):
    return set(re.sub(VARYING, "", text).splitlines())


def test_its_commands_work_and_print_what_it_shows(machine):
    (machine.work / "build").mkdir()
    (machine.work / "build/bin").symlink_to(BIN)
    shutil.copytree(ROOT / "examples", machine.work / "examples")
    # The usual ports may belong to the developer's own cluster.
    ports = {"MUSTER_COORDINATOR_LISTEN": "127.0.0.1:0", "MUSTER_COORDINATOR_HTTP": "off"}

    script = machine.write("quickstart.sh", "exec 2>&1\n" + blocks("sh"))
    printed = machine.run("/bin/bash", "-e", script, env=ports).stdout

    shown = steady_lines(blocks("text"))
    assert shown
    assert shown - steady_lines(printed) == set(), printed
