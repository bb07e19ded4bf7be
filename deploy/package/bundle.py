"""Lays programs out with the toolchain's libraries that they load, so that they run anywhere.

A bundle is bin/, lib/muster/ and share/. Only the C library comes from the machine.
"""

import functools
import json
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LIBRARY_FOLDER = "lib/muster"
COORDINATOR = ("muster", "muster-coordinator", "muster-marker", "muster-s3-store.so")
CONTROL_PLANE = (
    *COORDINATOR,
    *(
        "muster-agent",
        "muster-preflight",
        "muster-s3",
        "muster-simulate",
        "muster-supervisor",
        "muster-survey",
    ),
)
TRAINER = ("muster-trainer",)

# What a library loads by name once it runs, and so does not declare.
LOADED_LATER = {
    "libmkl_core.": ("libmkl_def.so.*", "libmkl_mc3.so.*", "libmkl_avx*.so.*", "libmkl_vml_*.so.*"),
    "libtorch_cuda.": ("libtorch_cuda_linalg.so", "libcaffe2_nvrtc.so"),
    "libcudnn.": ("libcudnn_*.so.?",),
    "libnvrtc.": ("libnvrtc-builtins.so.*",),
}
# Shorter than any toolchain's path, and not a folder that a user of the machine could make.
NOWHERE = b"/nonexist"


def binutil(name: str, *arguments: str | Path) -> str:
    command = [f"{platform.machine()}-conda-linux-gnu-{name}", *map(str, arguments)]
    return subprocess.check_output(command, text=True, env={**os.environ, "LC_ALL": "C"})


@functools.cache
def needed_by(file: Path) -> list[str]:
    return re.findall(r"\(NEEDED\).*\[(.+)\]", binutil("readelf", "--dynamic", "--wide", file))


def oldest_glibc(folder: Path) -> str:
    """The oldest C library that everything in a bundle runs on, such as "2.34"."""
    files = [*(folder / "bin").iterdir(), *(folder / LIBRARY_FOLDER).iterdir()]
    text = binutil("readelf", "--version-info", "--wide", *files)
    return f"2.{max(map(int, re.findall(r'Name: GLIBC_2[.](\d+)', text)))}"


def replace(target: Path, write: Callable[[Path], object]) -> None:
    """By renaming, so that a program that runs from `target` is not disturbed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    fresh = target.with_name(f".{target.name}.new")
    fresh.unlink(missing_ok=True)
    write(fresh)
    fresh.rename(target)


def copy_files(target: Path, sources: dict[str, Path]) -> None:
    for name, source in sources.items():
        replace(target / name, functools.partial(shutil.copyfile, source))


def files_under(folder: str, place: str) -> dict[str, Path]:
    """A folder of the checkout, without what running an example leaves there."""
    left_behind = {"__pycache__", "muster-output", "out"}
    paths = (path.relative_to(ROOT / folder) for path in (ROOT / folder).rglob("*"))
    return {
        f"{place}/{path}": ROOT / folder / path
        for path in paths
        if (ROOT / folder / path).is_file() and not left_behind.intersection(path.parts)
    }


class Bundler:
    def __init__(self, programs: Path, toolchain: Path) -> None:
        self.programs = programs
        self.toolchain = toolchain.resolve()

    def libraries_of(self, programs: Iterable[str]) -> set[str]:
        folder = self.toolchain / "lib"
        found: set[str] = set()
        waiting = [name for program in programs for name in needed_by(self.programs / program)]
        while waiting:
            name = waiting.pop()
            # The rest are the C library's, or a GPU driver's.
            if name in found or not (folder / name).exists():
                continue
            found.add(name)
            waiting += needed_by(folder / name)
            for start, patterns in LOADED_LATER.items():
                if name.startswith(start):
                    waiting += [path.name for pattern in patterns for path in folder.glob(pattern)]
        return found

    def add(self, target: Path, programs: Iterable[str], beside: Iterable[str] = ()) -> None:
        """Leaves out what the bundle of the programs `beside` has, which it is unpacked over."""
        first_names: dict[Path, str] = {}
        for name in sorted(self.libraries_of(programs) - self.libraries_of(beside)):
            source = (self.toolchain / "lib" / name).resolve()
            first = first_names.setdefault(source, name)
            # Two copies of one OpenMP library would both be loaded.
            write = (
                functools.partial(self.copy_library, source)
                if first == name
                else functools.partial(os.symlink, first)
            )
            replace(target / LIBRARY_FOLDER / name, write)
        for program in programs:
            replace(target / "bin" / program, functools.partial(self.copy_program, program))
        self.add_licences(
            target / ("share/doc/muster-trainer" if beside else "share/doc/muster"), first_names
        )

    def copy_program(self, name: str, target: Path) -> None:
        shutil.copyfile(self.programs / name, target)
        target.chmod(0o755)
        if needed_by(self.programs / name):
            # Unlike a RUNPATH, this outranks LD_LIBRARY_PATH and serves the libraries too.
            path = f"$ORIGIN/../{LIBRARY_FOLDER}"
            subprocess.run(["patchelf", "--force-rpath", "--set-rpath", path, target], check=True)

    def copy_library(self, source: Path, target: Path) -> None:
        content = source.read_bytes()
        # OpenSSL and others would read settings and plug-ins from where the toolchain once was.
        prefix = bytes(self.toolchain)
        if prefix in content:
            content = re.sub(
                re.escape(prefix) + rb"[^\0]*",
                lambda text: text[0].replace(prefix, NOWHERE).ljust(len(text[0]), b"\0"),
                content,
            )
        target.write_bytes(content)
        target.chmod(0o755)
        if source.name.startswith(("libstdc++.", "libgcc_s.")):
            binutil("strip", "--strip-debug", target)

    @functools.cached_property
    def package_of(self) -> dict[Path, dict[str, Any]]:
        records = (
            json.loads(path.read_text()) for path in self.toolchain.glob("conda-meta/*.json")
        )
        return {
            self.toolchain / file: record
            for record in records
            for file in record["files"]
            if ".so" in file
        }

    def add_licences(self, folder: Path, libraries: Iterable[Path]) -> None:
        for record in {r["name"]: r for r in map(self.package_of.__getitem__, libraries)}.values():
            own = folder / "libraries" / record["name"]
            own.mkdir(parents=True, exist_ok=True)
            (own / "ABOUT").write_text(
                f"{record['name']} {record['version']}, build {record['build']} of conda-forge\n"
                f"Licence: {record.get('license', 'see its conda-forge package')}\n"
            )
            texts = Path(record.get("extracted_package_dir") or own) / "info/licenses"
            for text in filter(Path.is_file, texts.rglob("*")):
                replace(own / text.relative_to(texts), functools.partial(shutil.copyfile, text))

    def add_control_plane(self, target: Path, programs: Iterable[str] = CONTROL_PLANE) -> None:
        self.add(target, programs)
        files = {"share/doc/muster/LICENSE": ROOT / "LICENSE"}
        if "muster-agent" in programs:
            units = (ROOT / "deploy/systemd").glob("*.service")
            files |= {f"lib/systemd/system/{unit.name}": unit for unit in units}
            # For images whose base has no authorities, to reach a model hub.
            files["share/muster/authorities.pem"] = self.toolchain / "ssl/cacert.pem"
        copy_files(target, files)

    def add_trainer(self, target: Path) -> None:
        self.add(target, TRAINER, beside=CONTROL_PLANE)


def add_manual(target: Path) -> None:
    """The docs and what they refer to, laid out as in the checkout so that their links work."""
    names = {"README.md", "docs", "examples", "proto/muster/v1", "deploy/monitoring"}
    for page in (ROOT / "README.md", *ROOT.glob("docs/*/*.md")):
        links = re.findall(r"\]\(([^):#]+)[)#]", page.read_text())
        names.update(os.path.relpath(page.parent / link, ROOT) for link in links)
    files = {f"share/muster/{name}": ROOT / name for name in names if (ROOT / name).is_file()}
    for name in names:
        files |= files_under(name, f"share/muster/{name}")
    copy_files(target, files)
