"""The installed C++ SDK, from a project outside the checkout."""

import re
import shutil
import subprocess

import pytest
from harness import BUILD, ROOT, TIMEOUT


def cached(name):
    return re.search(rf"(?m)^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]


def cmake(*args):
    subprocess.run([cached("CMAKE_COMMAND"), *args], check=True)


@pytest.mark.slow
def test_an_outside_project_finds_it_and_runs_a_job(one_node):
    installed, prefix = one_node.folder / "installed", one_node.folder / "moved"
    cmake("--install", BUILD, "--component", "sdk", "--prefix", installed)
    installed.rename(prefix)
    assert [path.name for path in (prefix / "include").iterdir()] == ["muster"]
    for path in (prefix / "lib/cmake/Muster").glob("MusterTargets*"):
        assert str(ROOT) not in path.read_text()

    project = shutil.copytree(ROOT / "tests/cli/outside_project", one_node.folder / "project")
    tools = [f"-D{name}={cached(name)}" for name in ("CMAKE_CXX_COMPILER", "CMAKE_MAKE_PROGRAM")]
    tree = project / "build"
    generator = cached("CMAKE_GENERATOR")
    cmake("-S", project, "-B", tree, "-G", generator, f"-DCMAKE_PREFIX_PATH={prefix}", *tools)
    cmake("--build", tree)
    one_node.write("note", "a note")
    output = subprocess.check_output(
        [tree / "outside"], env=one_node.environment(), cwd=one_node.work, timeout=TIMEOUT
    )
    assert output == b"a note ***\nfrom exec\nsucceeded with loss 0.5\n"
