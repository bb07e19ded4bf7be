"""The SDK installs and works away from the checkout, with old libraries and with new ones."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib
from harness import ROOT
from sdk_client import download_settings

pytestmark = pytest.mark.timeout(900)

PROJECT = tomllib.loads((ROOT / "sdk/python/pyproject.toml").read_text())["project"]
USER = """
import datetime, muster, pathlib, pickle, sys
assert muster.__file__.startswith(sys.prefix), muster.__file__
assert pathlib.Path(muster.__file__).with_name("py.typed").exists()
assert pathlib.Path(muster.__file__).with_name("api.pyi").exists()
client = muster.Client()
job = client.submit({"command": "cat sent data/x | tee made", "workdir": ".", "inputs": ["data"]})
status = job.wait(check=True)
assert pickle.loads(pickle.dumps(status)) == status and status.HasField("exit_code")
assert status.spec.grace.ToTimedelta() == datetime.timedelta(minutes=1)
assert job.logs(rank=0) == (job.fetch() / "made").read_text()
try:
    client.submit({"command": "true", "resources": {"gpus": 1}})
except muster.NoCapableNode as error:
    print(job.logs(), client.nodes()[0].name, bool(error.explanation.summary))
"""


def run(*command, cwd=None):
    env = {"PATH": "/usr/bin:/bin", "HOME": os.path.expanduser("~"), **download_settings()}
    subprocess.run(command, cwd=cwd, env=env, check=True)


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    found = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    return found[0] or pytest.skip(f"needs Python {version}")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of its own, so that building leaves nothing in the checkout."""
    copy = tmp_path_factory.mktemp("source")
    built = shutil.ignore_patterns("__pycache__", "build", "dist", "*.egg-info")
    shutil.copytree(ROOT / "sdk/python", copy / "sdk/python", symlinks=True, ignore=built)
    for name in ("LICENSE", "pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    if not shutil.which("git"):
        pytest.skip("needs git")
    run("git", "init", "--quiet", cwd=copy)
    run("git", "add", ".", cwd=copy)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run("git", *author, "commit", "--quiet", "--message=Test", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    package = shutil.copytree(source / "sdk/python", folder / "package")
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, package)
    (built,) = folder.glob("muster_client-*-py3-none-any.whl")
    return built


def install_and_use(cluster, python, *requirements):
    venv = cluster.folder / "venv"
    run(python, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--quiet", "--only-binary=grpcio,protobuf", *requirements)
    cluster.write("sent", "one ")
    cluster.write(".gitignore", "data/\n")
    cluster.write("data/x", "two")
    assert cluster.run(venv / "bin/python", "-c", USER).stdout == "one two a True\n"
    ran = cluster.run(venv / "bin/python", "-m", "muster", "run", "--", "cat", "sent")
    assert ran.stdout == "one "
    listed = cluster.run(venv / "bin/python", "-m", "muster", "jobs", "-o", "json")
    assert listed.stdout == cluster.muster("jobs", "-o", "json").stdout


@pytest.mark.slow
def test_from_a_wheel_with_the_oldest_of_everything(one_node, wheel):
    oldest = [each.replace(">=", "==").partition(",")[0] for each in PROJECT["dependencies"]]
    python = find_python(PROJECT["requires-python"].removeprefix(">="))
    install_and_use(one_node, python, wheel, *oldest)


@pytest.mark.slow
def test_from_a_wheel_with_versions_in_between(one_node, wheel):
    install_and_use(one_node, sys.executable, wheel, "grpcio==1.66.*", "protobuf==4.25.*")


@pytest.mark.slow
def test_from_a_git_url_with_the_newest_libraries(one_node, source):
    install_and_use(one_node, sys.executable, f"git+file://{source}")


@pytest.mark.parametrize("form", ["git+file://{}", "git+file://{}#subdirectory=sdk/python", "{}"])
def test_each_way_to_name_the_repository_installs_the_whole_sdk(source, tmp_path, form):
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--no-cache-dir"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", *offline]
    run(*pip, "--target", tmp_path, form.format(source))

    def files(package):
        return {path.relative_to(package) for path in package.rglob("*")}

    assert files(tmp_path / "muster") == files(source / "sdk/python/src/muster")
    (installed,) = importlib.metadata.distributions(path=[str(tmp_path)])
    assert (installed.name, len(installed.requires)) == (PROJECT["name"], 3)
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=source) == b""
