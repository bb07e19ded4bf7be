"""What the Python package is made of."""

import pickle
import re
import subprocess
import sys

import muster
import pytest
from harness import ROOT

SDK = ROOT / "sdk" / "python"


def test_the_messages_are_those_of_the_protos(tmp_path):
    subprocess.run([sys.executable, SDK / "generate_api.py", tmp_path], check=True)
    for name in ("api.binpb", "api.pyi"):
        committed = (SDK / "src" / "muster" / name).read_bytes()
        assert committed == (tmp_path / name).read_bytes(), "run `make format`"


def test_the_version_is_the_programs():
    assert f"project(Muster VERSION {muster.__version__} " in (ROOT / "CMakeLists.txt").read_text()


def test_a_training_script_loads_neither_grpc_nor_protobuf():
    script = """
import sys, muster
muster.report(step=1), muster.MusterError, dir(muster)
print(sorted({"grpc", "google.protobuf", "torch"} & set(sys.modules)))
muster.Client
print("grpc" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=SDK / "src", capture_output=True)
    assert result.stdout == b"[]\nTrue\n", result.stderr


@pytest.mark.parametrize("place", ["insert(0, GENERATED)", "append(GENERATED)"])
@pytest.mark.parametrize("first", ["", "import muster.api, muster.v1"])
def test_a_generated_client_loads_beside_the_sdk(tmp_path, first, place):
    protos = sorted((ROOT / "proto").glob("muster/v1/*.proto"))
    subprocess.run(["protoc", f"-I{ROOT}/proto", f"--python_out={tmp_path}", *protos], check=True)
    script = f"""
import sys
{first}
GENERATED = {str(tmp_path)!r}
sys.path.{place}
from muster.v1 import job_service_pb2
import muster
theirs = job_service_pb2.GetJobResponse(job={{"id": "j-1"}})
ours = muster.api.GetJobResponse.FromString(theirs.SerializeToString())
print(ours.job.id, muster.Client.__name__)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=SDK / "src", capture_output=True)
    assert result.stdout == b"j-1 Client\n", result.stderr


def test_every_public_name_exists():
    assert all(getattr(muster, name) for name in muster.__all__)
    assert set(muster.training.__all__) <= set(muster.__all__)


def test_results_and_errors_cross_to_other_processes():
    error = muster.JobFailed("it failed")
    error.status = muster.api.Job(id="j-1", exit_code=3)
    assert pickle.loads(pickle.dumps(error)).status == error.status


@pytest.mark.slow
def test_a_type_checker_sees_the_results(tmp_path):
    (tmp_path / "user.py").write_text("""
import muster
job = muster.Client().submit({"command": "true"})
reveal_type(job.wait().attempts[0].placement.precision)
reveal_type(job.logs())
reveal_type(next(job.logs(follow=True)))
job.wait().no_such_field
""")
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--cache-dir",
        tmp_path,
        tmp_path / "user.py",
    ]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r'Revealed type is "(?:builtins\.)?(.*)"', found) == ["str"] * 3
    assert re.findall("error: (.*?)  ", found) == ['"Job" has no attribute "no_such_field"']
