"""`outputs_to`, against a real S3 server."""

import pytest
from bucket_jobs import bucket_with_keys, cause_of_failure, set_secrets
from harness import kill, nodes_of, wait_until
from s3_proxy import HANG_UP, refusal
from s3_server import SECRET_KEY

LARGE = "head -c 17000000 /dev/urandom > large"


@pytest.fixture
def bucket(cluster, s3):
    yield from bucket_with_keys(cluster, s3)


def submit(cluster, bucket, line, *flags):
    destination = ("--name", "train", "--outputs-to", f"{bucket.url}/runs")
    return cluster.submit(line, *bucket.flags, *destination, *flags)


def delivered(bucket, job):
    return bucket.read(f"runs/train-{job}/")


def throttle_puts(request):
    return refusal(503, "SlowDown") if request.method == "PUT" else None


def await_throttling(cluster, job):
    wait_until(lambda: "503 SlowDown" in cluster.status(job)["state_reason"])


def test_all_nodes_and_attempts_deliver_what_fetch_brings(two_nodes, bucket):
    two_nodes.write("code.py", "is no result")
    line = f"""
        case $MUSTER_ATTEMPT,$RANK in 1,0) echo early > early; exit 1;; 1,1) exec sleep 1000;; esac
        echo $RANK > same; echo $RANK > $MUSTER_CHECKPOINT_DIR/shard-$RANK
        [ $RANK = 0 ] || {{ {LARGE}; : > empty; echo odd > 'a b+%20?#&é'; }}"""
    job = submit(two_nodes, bucket, line, "--nodes", "2", "--restarts", "1")
    status = two_nodes.finish(job)
    fetched = two_nodes.fetch(job)
    assert {"early", "large", "checkpoints/shard-1", f"nodes/{nodes_of(status)[1]}/same"} < set(
        fetched
    )
    assert bucket.read() == {f"runs/train-{job}/{path}": data for path, data in fetched.items()}
    assert bucket.unfinished_uploads() == []
    assert sum("partNumber" in request.query for request in bucket.requests) == 3
    assert status["delivered_to"] == f"{bucket.url}/runs/train-{job}/"
    assert status["delivered_to"] in two_nodes.muster("status", job).stdout
    assert bucket.name not in two_nodes.muster(*two_nodes.add_user("eve"), "status", job).stdout


def test_outputs_choose_the_files_and_links_become_copies(one_node, bucket):
    line = """mkdir -p out/step-2 out/hollow; echo w > out/step-2/weights; echo no > other; cd out
        ln -s step-2 latest; ln -s latest/weights best; ln -s nothing broken
        ln -s x y; ln -s y x"""
    job = submit(one_node, bucket, line, "--set", "outputs=out")
    status = one_node.finish(job)
    copies = dict.fromkeys(["out/step-2/weights", "out/latest/weights", "out/best"], b"w\n")
    assert delivered(bucket, job) == copies | {"out/hollow/": b""}
    (warning,) = status["attempts"][0]["warnings"]
    assert '"out/broken" and 2 more could not be copied' in warning


def test_no_job_overwrites_another_and_a_failed_one_delivers_nothing(one_node, bucket):
    line = "echo $N > result; [ $N != 3 ]"
    sweep = submit(one_node, bucket, line, "--set", "sweep.N=[1, 2, 3]")
    one_node.muster("wait", sweep, code=1)
    again = one_node.muster("resubmit", "train-1").stdout.strip()
    one_node.finish(again)
    assert sorted(bucket.read().values()) == [b"1\n", b"1\n", b"2\n"]


def test_a_bucket_that_cannot_be_written_is_found_before_the_start(one_node, bucket):
    # The test's server would make the bucket.
    bucket.interfere = lambda request: refusal(404, "NoSuchBucket")
    said = cause_of_failure(one_node, *bucket.flags, "--outputs-to", "s3://no-such-bucket/runs")
    assert "cannot write to s3://no-such-bucket/runs" in said
    bucket.interfere = lambda request: refusal(403, "AccessDenied")
    assert "s3:PutObject" in cause_of_failure(one_node, *bucket.flags, "--outputs-to", bucket.url)


def test_a_failed_delivery_fails_the_job_once_and_loses_nothing(one_node, bucket):
    def refuse_second_part(request):
        return refusal(403, "AccessDenied") if request.query.get("partNumber") == "2" else None

    bucket.interfere = refuse_second_part
    job = submit(one_node, bucket, LARGE, "--restarts", "3")
    follower = one_node.submit("true", "--after", job)
    status = one_node.finish(job, code=1)
    assert (status["state"], len(status["attempts"]), status["delivered_to"]) == ("failed", 1, "")
    cause = status["root_cause"]
    assert cause["kind"] == "bucket"
    assert "s3:PutObject" in cause["message"]
    assert f"`muster fetch {job}`" in cause["next_step"]
    assert len(one_node.fetch(job)["large"]) == 17_000_000
    assert (bucket.read(), bucket.unfinished_uploads()) == ({}, [])
    assert one_node.finish(follower, code=1)["attempts"] == []


def test_a_name_that_no_key_can_hold_is_no_success(one_node, bucket):
    job = submit(one_node, bucket, r"echo 1 > good; echo 2 > $(printf 'bad\377')")
    assert "must be UTF-8" in one_node.finish(job, code=1)["state_reason"]
    assert delivered(bucket, job) == {"good": b"1\n"}


def test_damage_and_a_lost_answer_are_made_good_with_renewed_keys(one_node, bucket):
    gate = one_node.gate()
    spoiled = set()

    def spoil_once(request):
        is_completion = request.method == "POST" and "uploadId" in request.query
        if request.target in spoiled or not (request.method == "PUT" or is_completion):
            return None
        spoiled.add(request.target)
        if is_completion:
            bucket.forward(request)
            return HANG_UP
        request.body = bytes(len(request.body))
        return None

    job = submit(one_node, bucket, f"{LARGE}; echo small | tee small; {gate.wait}")
    one_node.await_output(job, "small")
    bucket.interfere = spoil_once
    gate.open()
    one_node.finish(job)
    assert delivered(bucket, job) == one_node.fetch(job)
    assert len(spoiled) == 5

    gate = one_node.gate("second")
    job = submit(one_node, bucket, f"echo small | tee small; {gate.wait}")
    one_node.await_output(job, "small")
    set_secrets(one_node, {"AWS_ACCESS_KEY_ID": "the-renewed-id"})
    gate.open()
    status = one_node.finish(job, code=1)
    assert "the-renewed-id" in bucket.requests[-1].headers["Authorization"]
    assert "the-renewed-id" not in str(status)
    assert SECRET_KEY not in str(status)


def test_a_delivery_outlasts_restarts_of_both_daemons(one_node, bucket):
    bucket.interfere = throttle_puts
    job = submit(one_node, bucket, "echo $MUSTER_ATTEMPT > result")
    await_throttling(one_node, job)
    assert one_node.status(job)["state"] == "running"
    kill(one_node.agents["a"])
    one_node.restart_coordinator()
    bucket.interfere = lambda request: None
    one_node.start_agent("a")
    one_node.finish(job)
    assert delivered(bucket, job) == {"result": b"1\n"}


def test_a_delivery_can_be_stopped_and_leaves_no_parts(one_node, bucket):
    bucket.interfere = throttle_puts
    job = submit(one_node, bucket, LARGE)
    await_throttling(one_node, job)
    one_node.muster("stop", job)
    status = one_node.finish(job, code=1)
    assert status["state"] == "stopped"
    assert "were not delivered" in status["state_reason"]
    assert list(one_node.fetch(job)) == ["large"]
    wait_until(lambda: not bucket.unfinished_uploads())


@pytest.mark.slow
def test_another_node_takes_over_and_the_last_one_is_awaited(two_nodes, bucket):
    two_nodes.restart_coordinator("--node-timeout", "2s")
    bucket.interfere = throttle_puts
    job = submit(two_nodes, bucket, "echo $RANK > rank-$RANK", "--nodes", "2")
    await_throttling(two_nodes, job)
    first, second = nodes_of(two_nodes.status(job))
    kill(two_nodes.agents[first])
    wait_until(lambda: f"{second} is trying" in two_nodes.status(job)["state_reason"])
    kill(two_nodes.agents[second])
    wait_until(lambda: f"waiting for node {second}" in two_nodes.status(job)["state_reason"])
    bucket.interfere = lambda request: None
    two_nodes.start_agent(second)
    assert len(two_nodes.finish(job)["attempts"]) == 1
    assert delivered(bucket, job) == {"rank-0": b"0\n", "rank-1": b"1\n"}
