"""Installs conda-forge packages on a machine that has Python but no conda tool.

Usage: install_with_rattler.py PREFIX SPEC...
"""

from __future__ import annotations

import asyncio
import importlib
import importlib.util
import subprocess
import sys
from pathlib import Path

RATTLER = "py-rattler>=0.9,<1"


def find_pip(scratch: Path) -> list[str]:
    """Returns a command that runs pip. Distributions ship pip, venv, both or neither."""
    if importlib.util.find_spec("pip") is not None:
        return [sys.executable, "-m", "pip"]
    venv = scratch / "venv"
    if subprocess.run([sys.executable, "-m", "venv", str(venv)], check=False).returncode != 0:
        sys.exit(
            "error: this Python has neither pip nor venv; install one of them "
            "(Debian and Ubuntu: python3-venv) or micromamba, and run make again"
        )
    return [str(venv / "bin" / "python"), "-m", "pip"]


def fetch_rattler(scratch: Path) -> None:
    """Makes conda's own installer library importable, touching nothing outside `scratch`."""
    site = scratch / "site"
    options = ["--quiet", "--upgrade", "--only-binary=:all:", "--target", str(site)]
    if subprocess.run([*find_pip(scratch), "install", *options, RATTLER], check=False).returncode:
        sys.exit("error: pip could not fetch py-rattler; check the network, or install micromamba")
    sys.path.insert(0, str(site))
    importlib.invalidate_caches()


async def install(prefix: Path, specs: list[str]) -> None:
    rattler = importlib.import_module("rattler")
    cache = prefix.parent / "packages"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env()),
    )
    await rattler.install(records, target_prefix=prefix, cache_dir=cache, show_progress=False)


def main() -> None:
    prefix = Path(sys.argv[1]).absolute()
    fetch_rattler(prefix.parent / "installer")
    asyncio.run(install(prefix, sys.argv[2:]))


if __name__ == "__main__":
    main()
