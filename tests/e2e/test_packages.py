"""What `make package` and `make install` leave runs away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import BIN, ROOT, SAMPLE_TEXT
from kubernetes_cluster import VERSION, package
from sandbox import SYSTEM_PATH

UNITS = sorted((ROOT / "deploy/systemd").glob("*.service"))
TOOLCHAIN = Path(sys.prefix).resolve()
TRAINING = {"data": "notes.txt", "layers": 1, "width": 64, "heads": 2, "steps": 20}


@pytest.fixture
def prefix():
    """An empty folder that every account can reach."""
    with tempfile.TemporaryDirectory(prefix="muster-prefix-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def only(folder, pattern):
    (found,) = folder.glob(pattern)
    return found


def unpack(archive, target, *flags):
    path = f"{TOOLCHAIN}/bin:{SYSTEM_PATH}"
    subprocess.run(["tar", "-xf", archive, "-C", target, *flags], env={"PATH": path}, check=True)


def without_checkout(machine, *command, **options):
    """Runs it where the checkout, the toolchain and the build are empty folders."""
    unshare = [shutil.which("unshare"), "--mount", *(["--map-root-user"] * (os.geteuid() != 0))]
    if subprocess.run([*unshare, "true"], check=False).returncode != 0:
        pytest.skip("needs a mount namespace")
    hide = 'mount -t tmpfs none "$1"; mount -t tmpfs none "$2"; mount -t tmpfs none "$3"; '
    hide += 'shift 3; exec "$@"'
    env = {"PATH": SYSTEM_PATH, "LD_LIBRARY_PATH": None}
    return machine.run(
        *unshare, "sh", "-ec", hide, "sh", TOOLCHAIN, BIN, ROOT, *command, env=env, **options
    )


def check_runs_a_command(machine, folder):
    said = without_checkout(machine, folder / "bin/muster", "run", "--", "echo", "it runs").stdout
    assert said == "it runs\n"


def check_trains(machine, folder):
    shutil.copy(SAMPLE_TEXT, machine.work / "notes.txt")
    file = machine.write("job.yaml", {"trainer": TRAINING, "precision": "fp32"})
    without_checkout(machine, folder / "bin/muster", "run", file, "--procs", 2)
    summary = json.loads(only(machine.work, "muster-output/*/summary.json").read_text())
    assert summary["final_validation_loss"] < summary["initial_validation_loss"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_tarballs_run_anywhere_and_the_trainer_is_apart(packages, machine, prefix):
    unpack(only(packages, "*.tar.gz"), prefix)
    folder = (prefix / f"muster-{VERSION}").rename(prefix / "a name with spaces")
    check_runs_a_command(machine, folder)
    for file in [*folder.glob("bin/*"), *folder.glob("lib/muster/*")]:
        assert bytes(TOOLCHAIN / "ssl") not in file.read_bytes(), file
    assert not list(folder.glob("lib/muster/libtorch*"))
    assert (folder / "share/doc/muster/libraries/libgrpc/ABOUT").exists()
    for name in ("README.md", "examples/tiny/job.yaml", "deploy/monitoring/alerts.yml"):
        assert (folder / "share/muster" / name).read_bytes() == (ROOT / name).read_bytes()
    assert len(list(folder.glob("share/muster/docs/*/*.md"))) == len(list(ROOT.glob("docs/*/*.md")))
    for page in [folder / "share/muster/README.md", *folder.glob("share/muster/docs/*/*.md")]:
        for link in re.findall(r"\]\(([^):#]+)[)#]", page.read_text()):
            assert (page.parent / link).exists(), (page, link)
    protos = [path.name for path in folder.glob("share/muster/proto/muster/v1/*.proto")]
    protoc = [TOOLCHAIN / "bin/protoc", "-I", folder / "share/muster/proto", "--java_out", prefix]
    subprocess.run([*protoc, *(f"muster/v1/{name}" for name in protos)], check=True)
    assert (prefix / "muster/v1/JobSpec.java").exists()
    unpack(only(packages, "*.tar.zst"), folder, "--strip-components=1")
    check_trains(machine, folder)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_wheel_installs_the_control_plane(packages, machine, prefix):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    pip = [sys.executable, "-m", "pip", "--python", prefix / "bin/python", "install", "--no-index"]
    subprocess.run([*pip, only(packages, "*.whl")], check=True)
    check_runs_a_command(machine, prefix)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_conda_packages_install(packages, machine, prefix):
    tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if tool is None:
        pytest.skip("needs a conda tool")
    env = {"PATH": SYSTEM_PATH, "HOME": str(prefix), "CONDA_PKGS_DIRS": str(prefix / "cache")}
    create = [tool, "create", "--yes", "--offline", "--prefix", prefix / "env"]
    subprocess.run([*create, *packages.glob("*.conda")], env=env, check=True)
    check_trains(machine, prefix / "env")


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_an_installation_trains_and_may_be_replaced_while_it_runs(machine, prefix):
    package("install", prefix)
    gate = machine.gate()
    line = f"echo started; {gate.wait}"
    run = machine.start_and_await("started", prefix / "bin/muster", "run", "--", "sh", "-c", line)
    package("install", prefix)
    gate.open()
    assert run.wait() == 0, run.output()
    check_trains(machine, prefix)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_project_builds_on_the_cpp_sdk_without_the_checkout(one_node, prefix):
    if not all(shutil.which(tool, path=SYSTEM_PATH) for tool in ("c++", "cmake", "make")):
        pytest.skip("needs the system's C++ compiler, CMake and make")
    package("install", prefix / "installed")
    moved = (prefix / "installed").rename(prefix / "moved")
    assert [path.name for path in (moved / "include").iterdir()] == ["muster"]
    project = shutil.copytree(ROOT / "tests/sdk/outside_project", prefix / "project")
    tree = project / "build"
    without_checkout(one_node, "cmake", "-S", project, "-B", tree, f"-DCMAKE_PREFIX_PATH={moved}")
    without_checkout(one_node, "cmake", "--build", tree)
    one_node.write("note", "a note")
    said = without_checkout(one_node, tree / "outside").stdout
    assert said == "a note ***\nfrom exec\nsucceeded with loss 0.5\n"


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)
def test_systemd_accepts_the_unit(unit, tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    # It checks that the program is there.
    (tmp_path / unit.name).write_text(unit.read_text().replace("ExecStart=", f"ExecStart={BIN}/"))
    command = ["systemd-analyze", "verify", tmp_path / unit.name]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    # A misspelt key is only a warning.
    assert unit.stem not in result.stderr
