"""Who may make which call, and what is its owner's alone."""

import contextlib
import hashlib
import json
import subprocess

import grpc
import pytest
import yaml
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from harness import ROOT, TIMEOUT, wait_until
from muster import api

ADMINS = {"admin"}
OWNERS = {"admin", "user"}
READERS = {"admin", "user", "viewer"}
BLOB_USERS = {"admin", "user", "agent"}
ROLES = {*READERS, "agent", "join"}
# Every method is named, so that a new one fails here until someone has decided about it.
ALLOWED = {
    "AgentService": {
        "Join": {"join"},
        "Sync AppendLog GetSupplies DeliverFiles ServeExec": {"agent"},
    },
    "BackupService": {"ReadBackup RestoreBackup": ADMINS},
    "BlobService": {
        "FindMissingBlobs UploadBlobs DownloadBlobs DescribeStorage": BLOB_USERS,
        "SignDownloads SignUpload FinishUploads": BLOB_USERS,
        "FollowUpload": {"agent"},
    },
    "DashboardService": {
        "CreateSignInCode GetFleet GetNode ListWaitingJobs ScrapeMetrics": READERS,
    },
    "Health": {"Check Watch": ROLES},
    "JobService": {
        "GetJob ListJobs WatchJob ExplainJob ShowJobs ShowStatus FollowJob": READERS,
        "ParseJob PlanJob SubmitJob StopJob ReadLogs ListJobFiles ReadMetrics Exec": OWNERS,
        "DeleteJobFiles": OWNERS,
    },
    "NodeService": {"ListNodes": READERS, "DrainNode": ADMINS},
    "SecretService": {"SetSecret ListSecrets DeleteSecret": OWNERS},
    "SharingService": {"ListQueues GetUsage": READERS, "ExportHistory ReloadConfig": ADMINS},
    "UserService": {
        "GetCaller": READERS,
        "AddUser ListUsers RemoveUser ConfirmUsers ListAuditEvents": ADMINS,
    },
}


def token_in(path):
    return yaml.safe_load(path.read_text())["token"]


@contextlib.contextmanager
def caller(cluster):
    """Gives call(token, path, *requests), which returns the status code and the first answer."""
    authority = grpc.ssl_channel_credentials(cluster.connection("admin")["ca"].encode())
    with grpc.secure_channel(cluster.address, authority, [("grpc.enable_http_proxy", 0)]) as link:

        def call(token, path, *requests):
            sent = [request.SerializeToString() for request in requests] or [b""]
            metadata = [("authorization", f"Bearer {token}")]
            answers = link.stream_stream(path)(iter(sent), metadata=metadata, timeout=TIMEOUT)
            try:
                return grpc.StatusCode.OK, next(answers, b"")
            except grpc.RpcError as error:
                return error.code(), b""
            finally:
                answers.cancel()

        yield call


def every_method(folder):
    protos = list((ROOT / "proto").rglob("*.proto"))
    subprocess.run(["protoc", "-I", ROOT / "proto", "-o", folder / "set", *protos], check=True)
    for file in FileDescriptorSet.FromString((folder / "set").read_bytes()).file:
        for service in file.service:
            for method in service.method:
                yield service.name, method.name, f"/{file.package}.{service.name}/{method.name}"


def test_every_call_against_every_role(one_node):
    tokens = {role: token_in(one_node.add_user(f"a-{role}", role)[1]) for role in READERS}
    tokens["join"] = one_node.connection("join")["token"]
    tokens["agent"] = token_in(one_node.folder / "a" / "identity.yaml")
    wanted = {
        (service, name): roles
        for service, rows in ALLOWED.items()
        for names, roles in rows.items()
        for name in names.split()
    }
    found = {}
    with caller(one_node) as call:
        for service, name, path in every_method(one_node.folder):
            codes = {role: call(token, path)[0] for role, token in tokens.items()}
            assert grpc.StatusCode.UNAUTHENTICATED not in codes.values(), path
            assert grpc.StatusCode.UNIMPLEMENTED not in codes.values(), path
            denied = grpc.StatusCode.PERMISSION_DENIED
            found[service, name] = {role for role, code in codes.items() if code != denied}
            assert call("0" * 64, path)[0] == grpc.StatusCode.UNAUTHENTICATED, path
    assert found == wanted


@pytest.fixture
def people(one_node):
    one_node.ada = one_node.add_user("ada")
    one_node.bob = one_node.add_user("bob")
    one_node.viewer = one_node.add_user("wall", "viewer")
    return one_node


def test_a_job_is_its_owners_alone(people):
    gate = people.gate()
    line = f"echo private > $MUSTER_CHECKPOINT_DIR/made; echo ready; {gate.wait}"
    job = people.submit(line, *people.ada)
    people.await_output(job, "ready")
    for other in (people.bob, people.viewer):
        for command in ("stop", "logs", "fetch", "metrics", "resubmit"):
            people.muster(command, job, *other, code=4)
        people.muster("exec", job, *other, "--", "true", code=4)
        people.muster("drain", "a", *other, code=4)
    assert "only its owner, ada" in people.muster("stop", job, *people.bob, code=4).stderr
    people.muster("exec", job, *people.ada, "--", "true")
    gate.open()
    people.muster("wait", job, *people.viewer)
    for field in ("after", "resume_from"):
        people.muster("submit", *people.bob, "--set", f"{field}={job}", "--", "true", code=4)
        people.muster("run", *people.ada, "--set", f"{field}={job}", "--", "true")
    assert people.logs(job, *people.ada) == "ready\n"
    people.muster("fetch", job, *people.ada, "--to", "out")
    assert (people.work / "out/checkpoints/made").read_text() == "private\n"


def test_others_see_how_a_job_uses_the_cluster_and_no_more(people):
    script = "import os; raise ValueError(os.environ['WORD'] * 2)"
    people.write("fails.py", script)
    flags = ("--env", "WORD=hush", "--name", "x", "--resume-command", "echo hush")
    job = people.submit("python fails.py hush", *people.ada, *flags)
    assert "hushhush" in json.dumps(people.finish(job, code=1))
    for other in (people.bob, people.viewer):
        for command in (("status", job), ("why", job), ("jobs",)):
            for style in ((), ("-o", "json")):
                shown = people.muster(*command, *style, *other, code=None)
                assert "hush" not in shown.stdout + shown.stderr
        seen = people.json("status", job, *other)
        assert (seen["owner"], seen["name"], seen["state"]) == ("ada", "x", "failed")
        assert "hush" not in people.muster("wait", job, *other, code=1).stderr
    with caller(people) as call:
        for who, is_owner in ((people.ada, True), (people.bob, False), (people.viewer, False)):
            request = api.FollowJobRequest(job=job)
            _, news = call(token_in(who[1]), "/muster.v1.JobService/FollowJob", request)
            assert api.FollowJobResponse.FromString(news).remarks
            assert (b"hush" in news) == is_owner


def test_others_do_not_learn_what_a_waiting_job_needs(one_node):
    ada, bob = one_node.add_user("ada"), one_node.add_user("bob")
    for need in ("mounts=[/data/merger]", "python_env=merger", "requires.python=[merger>=1]"):
        job = one_node.submit("true", *ada, "--wait-for-hardware", "--set", need)
        wait_until(lambda job=job: "merger" in one_node.muster("why", job, *ada).stdout)
        for words in (("why", job), ("status", job), ("jobs",)):
            for form in ((), ("-o", "json")):
                assert "merger" not in one_node.muster(*words, *form, *bob).stdout
    with caller(one_node) as call:
        code, answer = call(token_in(bob[1]), "/muster.v1.DashboardService/ListWaitingJobs")
    assert (code, job.encode() in answer, b"merger" in answer) == (grpc.StatusCode.OK, True, False)


def test_the_next_holder_of_a_name_gets_nothing_of_the_last(one_node):
    ada = one_node.add_user("ada")
    one_node.muster("secret", "set", "KEY", *ada, input="first", stdin=None)
    ended = one_node.submit("echo hers > made", *ada, "--request-id", "once")
    one_node.finish(ended)
    one_node.muster("drain", "a")
    waiting = one_node.submit("echo $KEY | rev", *ada, "--secret", "KEY")
    one_node.muster("user", "rm", "ada")
    ada = one_node.add_user("ada")
    one_node.muster("secret", "set", "KEY", *ada, input="second", stdin=None)
    one_node.restart_coordinator()
    for command in ("logs", "fetch", "resubmit", "stop"):
        assert "an earlier user" in one_node.muster(command, ended, *ada, code=4).stderr
    assert "hers" not in one_node.muster("status", ended, "-o", "json", *ada).stdout
    again = ("--request-id", "once", "--", "sh", "-c", "echo hers > made")
    one_node.muster("submit", *ada, *again, code=4)
    one_node.muster("undrain", "a")
    assert "owner was removed" in one_node.finish(waiting, code=1)["state_reason"]
    own = one_node.submit("echo own", *ada)
    one_node.finish(own)
    assert one_node.logs(own, *one_node.add_user("ada", "user", "--replace")) == "own\n"


def test_stop_means_the_job_of_that_name_which_has_not_ended(one_node):
    def submit(line, *flags):
        return one_node.submit(line, "--name", "train", *flags)

    running = submit("exec sleep 1000")
    one_node.finish(submit("true"))
    one_node.muster("stop", "train", "--no-save")
    assert one_node.status(running)["state"] == "stopped"
    waits = ("true", "--gpus", 1, "--wait-for-hardware")
    both = [submit(*waits), submit(*waits, "--set", "sweep.N=[1, 2]")]
    refused = one_node.muster("stop", "train", code=None)
    assert refused.returncode != 0
    assert all(id in refused.stderr for id in both)
    one_node.muster("stop", both[0], "--no-save")
    one_node.finish(submit("true"))
    one_node.muster("stop", "train", "--no-save")
    assert {job["state"] for job in one_node.json("jobs")["jobs"]} == {"stopped", "succeeded"}
    bobs = submit(*waits, *one_node.add_user("bob"))
    assert bobs in one_node.muster("stop", "train", code=refused.returncode).stderr


def test_a_name_means_ones_own_job_first(people):
    adas, bobs = (
        people.submit("true", *who, "--name", "train") for who in (people.ada, people.bob)
    )
    assert people.json("status", "train", *people.ada)["id"] == adas
    assert people.json("status", "train")["id"] == bobs
    assert [job["id"] for job in people.json("jobs", "--user", "ada")["jobs"]] == [adas]
    assert "USER" in people.muster("jobs").stdout
    for who in (people.ada, people.bob):
        people.muster("submit", *who, "--name", "scan", "--set", "sweep.N=[1, 2]", "--", "true")
    assert {j["owner"] for j in people.json("status", "scan", *people.ada)["jobs"]} == {"ada"}
    people.muster("stop", "scan", *people.ada)


def test_a_digest_is_no_permit(people):
    people.write("data.txt", "private")
    digest = hashlib.sha256(b"private").hexdigest()
    gate = people.gate()
    job = people.submit(f"cat data.txt; {gate.wait}", *people.ada)
    people.await_output(job, "private")
    people.start_agent("b")
    people.restart_coordinator()
    tree = people.status(job)["spec"]["workdir"]["tree"]
    ada, bob = token_in(people.ada[1]), token_in(people.bob[1])
    there, elsewhere = (token_in(people.folder / name / "identity.yaml") for name in "ab")
    ok, not_found = grpc.StatusCode.OK, grpc.StatusCode.NOT_FOUND
    with caller(people) as call:

        def blobs(token, method, request):
            return call(token, f"/muster.v1.BlobService/{method}", request)

        def download(token):
            return blobs(token, "DownloadBlobs", api.DownloadBlobsRequest(digests=[digest]))[0]

        def upload(token, content):
            name = hashlib.sha256(content).hexdigest()
            chunk = api.BlobChunk(digest=name, data=content, last=True)
            assert blobs(token, "UploadBlobs", api.UploadBlobsRequest(chunk=chunk))[0] == ok
            return name

        def submit(token, tree):
            spec = api.JobSpec(command={"shell": "true"}, workdir={"tree": tree})
            return call(token, "/muster.v1.JobService/SubmitJob", api.SubmitJobRequest(spec=spec))[
                0
            ]

        assert [download(who) for who in (ada, there)] == [ok, ok]
        assert [download(who) for who in (bob, elsewhere)] == [not_found, not_found]
        asked = api.FindMissingBlobsRequest(digests=[digest])
        for token, missing in ((ada, []), (bob, [digest])):
            answer = blobs(token, "FindMissingBlobs", asked)[1]
            assert list(api.FindMissingBlobsResponse.FromString(answer).digests) == missing
        entry = api.FileEntry(path=b"x", digest=digest, size_bytes=7, mode=0o644)
        own_list = upload(bob, api.FileTree(entries=[entry]).SerializeToString())
        assert (submit(bob, tree), submit(bob, own_list)) == (not_found, not_found)
        gate.open()
        people.finish(job)
        assert download(there) == not_found
        upload(bob, b"private")
        assert submit(bob, own_list) == ok


@pytest.mark.blob_folder
def test_a_user_cannot_finish_anothers_upload(people):
    content = b"x" * 1000
    digest = hashlib.sha256(content).hexdigest()
    start = api.UploadBlobsRequest(chunk={"digest": digest, "data": content[:999]})
    end = api.UploadBlobsRequest(
        chunk={"digest": digest, "data": b"x", "offset": 999, "last": True}
    )
    path = "/muster.v1.BlobService/UploadBlobs"
    with caller(people) as call:
        call(token_in(people.ada[1]), path, start)
        assert call(token_in(people.bob[1]), path, end)[0] == grpc.StatusCode.UNAVAILABLE
        assert call(token_in(people.ada[1]), path, end)[0] == grpc.StatusCode.OK
