"""Runs clang-tidy on every C++ file that the build compiles, but for generated ones.

Usage: tidy.py BUILD_TREE JOBS
TIDY_ONLY=REGEX narrows it to the files whose paths match.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def flags_of(entry: dict[str, str]) -> list[str]:
    """The compiler's flags, less GCC's precompiled header, which Clang cannot read."""
    command = re.sub(r"-Winvalid-pch|-include (\S*|\"[^\"]*)cmake_pch\S*", "", entry["command"])
    compiler, *words = shlex.split(command)
    toolchain = Path(compiler).resolve().parents[1]
    triple = subprocess.check_output([compiler, "-dumpmachine"], text=True).strip()
    # Unlike conda's GCC, Clang does not look in the environment by itself.
    return [
        *words[: words.index("-o")],
        f"--target={triple}",
        f"--gcc-toolchain={toolchain}",
        f"--sysroot={toolchain / triple / 'sysroot'}",
        f"-idirafter{toolchain / 'include'}",
    ]


def precompile(source: dict[str, str], entries: list[dict[str, str]]) -> dict[str, list[str]]:
    """Clang's own copy of a precompiled header; returns the flags for each of its users."""
    header = source["file"].removesuffix(".cxx")
    compiled = header + ".tidy"
    flags = [flag for flag in flags_of(source) if flag not in ("-x", "c++-header")]
    subprocess.run(
        [
            "clang-22",
            *flags,
            "-w",
            "-fpch-instantiate-templates",
            "-xc++-header",
            header,
            "-o",
            compiled,
        ],
        check=True,
    )
    return {e["file"]: ["-include-pch", compiled] for e in entries if header in e["command"]}


def tidy(entry: dict[str, str], extra_flags: list[str]) -> bool:
    command = ["clang-tidy", "--quiet", entry["file"], "--", *flags_of(entry), *extra_flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    tree = Path(sys.argv[1]).resolve()
    entries = json.loads((tree / "compile_commands.json").read_text())
    extra_flags: dict[str, list[str]] = {}
    for entry in entries:
        if entry["file"].endswith("cmake_pch.hxx.cxx"):
            extra_flags |= precompile(entry, entries)
    only = os.environ.get("TIDY_ONLY", "")
    ours = [
        e for e in entries if tree not in Path(e["file"]).parents and re.search(only, e["file"])
    ]
    with ThreadPoolExecutor(int(sys.argv[2])) as pool:
        verdicts = list(pool.map(lambda e: tidy(e, extra_flags.get(e["file"], [])), ours))
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
