"""Installs the C++ SDK beside a bundle, whose libraries it shares. It needs no checkout."""

import json
import re
from pathlib import Path

from bundle import LIBRARY_FOLDER, ROOT, Bundler, copy_files, replace

HEADERS = ("sdk/cpp/client.h", "sdk/cpp/workdir.h", "common/status/macros.h", "common/version.h")
# In the order in which a linker needs them.
ARCHIVES = ("sdk", "common", "config", "base", "precision", "proto")
# The toolchain's packages whose headers the SDK's include.
THIRD_PARTY = ("libabseil", "libprotobuf", "libgrpc")


def write(target: Path, text: str) -> None:
    replace(target, lambda fresh: fresh.write_text(text))


def add_own_headers(include: Path) -> None:
    """Each include gets "muster/" in front, so that common/ cannot meet a user's own folder."""
    waiting, done = set(HEADERS), set()
    while waiting:
        done.add(header := waiting.pop())
        text = (ROOT / header).read_text()
        waiting |= set(re.findall(r'#include "((?:common|sdk)/.+)"', text)) - done
        text = text.replace('#include "common/', '#include "muster/common/')
        write(include / header.removeprefix("sdk/cpp/"), text.replace("sdk/cpp/", "muster/"))


def third_party_headers(toolchain: Path) -> dict[str, Path]:
    return {
        f"include/muster/third_party/{file.removeprefix('include/')}": toolchain / file
        for package in THIRD_PARTY
        for record in toolchain.glob(f"conda-meta/{package}-[0-9]*.json")
        for file in json.loads(record.read_text())["files"]
        if file.startswith("include/")
    }


def add_sdk(bundler: Bundler, prefix: Path) -> None:
    tree = bundler.programs.parent
    archives = {
        f"lib/libmuster_{name}.a": next(tree.rglob(f"libmuster_{name}.a")) for name in ARCHIVES
    }
    api = [*tree.glob("proto/generated/muster/v1/*.h"), *ROOT.glob("proto/muster/v1/*.proto")]
    version = "MusterConfigVersion.cmake"
    copy_files(
        prefix,
        archives
        | {f"include/muster/v1/{file.name}": file for file in api}
        | {f"lib/cmake/Muster/{version}": tree / "sdk/cpp" / version}
        | third_party_headers(bundler.toolchain),
    )
    add_own_headers(prefix / "include/muster")
    shared = [f"{LIBRARY_FOLDER}/{name}" for name in sorted(bundler.libraries_of(["muster"]))]
    config = (ROOT / "deploy/package/MusterConfig.cmake.in").read_text()
    write(
        prefix / "lib/cmake/Muster/MusterConfig.cmake",
        config.replace("@LIBRARIES@", "\n      ".join([*archives, *shared])),
    )
