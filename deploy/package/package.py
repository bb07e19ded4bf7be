"""What `make install` and `make package` run, with the toolchain's Python and its PATH."""

import argparse
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import archives
from bundle import COORDINATOR, Bundler, add_manual, needed_by
from cpp_sdk import add_sdk


def install(bundler: Bundler, prefix: Path) -> None:
    bundler.add_control_plane(prefix)
    bundler.add_trainer(prefix)
    add_sdk(bundler, prefix)
    add_manual(prefix)
    print(f"installed into {prefix}")


def stage(bundler: Bundler, output: Path) -> None:
    """The context in which deploy/images/ is built."""
    trees = output / "trees"
    shutil.rmtree(trees, ignore_errors=True)
    bundler.add_control_plane(trees / "coordinator", COORDINATOR)
    bundler.add_control_plane(trees / "control-plane")
    add_manual(trees / "control-plane")
    bundler.add_trainer(trees / "trainer")


def package(bundler: Bundler, output: Path) -> None:
    for earlier in output.glob("muster[-_]*"):
        earlier.unlink()
    stage(bundler, output)
    control_plane, trainer = output / "trees/control-plane", output / "trees/trainer"
    said = subprocess.check_output([control_plane / "bin/muster", "--version"], text=True)
    version = said.split()[-1]
    flavor = "cuda" if "libtorch_cuda.so" in needed_by(trainer / "bin/muster-trainer") else "cpu"
    top, system = f"muster-{version}", f"linux-{platform.machine()}"
    archives.pack_tarball(control_plane, output / f"{top}-{system}.tar.gz", top)
    archives.pack_tarball(
        trainer, output / f"muster-trainer-{version}-{flavor}-{system}.tar.zst", top
    )
    archives.pack_conda(control_plane, output, "muster", version, "0", [])
    needs = [f"muster =={version}"]
    archives.pack_conda(trainer, output, "muster-trainer", version, f"{flavor}_0", needs)
    archives.pack_wheel(control_plane, output, version)
    for made in sorted(output.glob("muster[-_]*")):
        print(f"{made.stat().st_size / 1e6:6.0f} MB  {made}")


def main() -> None:
    actions = {"install": install, "stage": stage, "package": package}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("programs", type=Path, help="a build tree's bin/")
    parser.add_argument("target", type=Path)
    arguments = parser.parse_args()
    os.umask(0o022)  # Jobs run these programs under their users' accounts.
    try:
        actions[arguments.action](Bundler(arguments.programs, Path(sys.prefix)), arguments.target)
    except PermissionError as error:
        sys.exit(f"error: {error}; choose a folder that you may write to")
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
