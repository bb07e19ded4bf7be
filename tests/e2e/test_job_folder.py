"""A job's folder outlives its attempts, and nothing that it wrote is lost."""

import signal
from pathlib import Path

import pytest
from harness import kill, nodes_of, wait_until

FIRST = "[ $MUSTER_ATTEMPT = 1 ]"


def warnings(job):
    return "\n".join(text for attempt in job["attempts"] for text in attempt["warnings"])


@pytest.fixture
def two_nodes(cluster):
    for name in "ab":
        cluster.start_agent(name, "--drain-on-signal")
    return cluster


def submit_and_move(cluster, line, *flags):
    """The first attempt is stopped once it is ready, and the second runs on the other node."""
    job = cluster.submit(line, *flags)
    cluster.await_output(job, "ready")
    (node,) = nodes_of(cluster.status(job))
    cluster.agents[node].terminate()
    ended = cluster.finish(job)
    assert nodes_of(ended) != [node]
    return job, ended


@pytest.mark.both_places
def test_the_next_attempt_finds_the_folder_as_it_was_left(two_nodes):
    two_nodes.write("gone", "")
    two_nodes.write("edited", "old")
    two_nodes.write(".musterignore", "cache/")
    listing = r"find . ../runs $MUSTER_SCRATCH_DIR -mindepth 1 -printf '%P %y %m %Ts %l\n' | sort"
    script = f"""
        if {FIRST}; then
          rm gone; echo new > edited; mkdir -p ../runs empty secret
          echo 1 > secret/key; chmod 600 secret/key; chmod 700 secret
          echo 2 > ../runs/old; touch -d 2001-01-01 ../runs/old
          ln -s edited link; touch -h -d 2001-01-01 link; mkdir cache; touch cache/x
          touch $MUSTER_SCRATCH_DIR/unpacked
          {listing} | grep -v '^cache\\|^x \\|^unpacked\\|^link' > {two_nodes.folder}/before
          echo ready; exec sleep 1000
        fi
        {listing} | grep -v ^link > {two_nodes.folder}/after; cat link"""
    job, _ = submit_and_move(two_nodes, script)
    before = (two_nodes.folder / "before").read_text()
    assert "key f 600" in before
    assert "gone" not in before
    assert (two_nodes.folder / "after").read_text() == before
    assert two_nodes.logs(job).endswith("new\n")


def test_the_folder_has_one_path_in_every_attempt(one_node):
    job = one_node.submit(f"pwd; ! {FIRST} || exit 1", "--restarts", 1)
    one_node.finish(job)
    first, second = one_node.logs(job).split()
    assert first == second


def test_a_fresh_workdir_keeps_each_attempts_files_apart(one_node):
    line = f"ls; echo $MUSTER_ATTEMPT > result; ! {FIRST} || exit 1"
    job = one_node.submit(line, "--restarts", 1, "--set", "fresh_workdir=true")
    one_node.finish(job)
    assert one_node.logs(job) == ""
    assert one_node.fetch(job) == {"result": b"2\n", "attempts/1/result": b"1\n"}


def test_a_lost_nodes_closed_files_are_stored_and_its_open_ones_are_not(cluster):
    cluster.restart_coordinator("--node-timeout", "2s")
    first = cluster.start_agent("a")
    saves = "echo 1 > last.pt; exec 3> next.pt; echo half >&3"
    job = cluster.submit(f"if {FIRST}; then {saves}; exec sleep 1000; fi; ls")
    wait_until(lambda: "last.pt" in cluster.fetch(job))
    first.send_signal(signal.SIGSTOP)
    cluster.start_agent("b")
    ended = cluster.finish(job)
    assert cluster.logs(job) == "last.pt\n"
    assert ended["attempts"][0]["nodes_with_unstored_files"] == ["a"]
    assert "unstored: node a" in cluster.muster("status", job).stdout

    first.send_signal(signal.SIGCONT)
    wait_until(lambda: not cluster.status(job)["attempts"][0].get("nodes_with_unstored_files"))
    assert b"half\n" in cluster.fetch(job, "--attempt", 1).values()


def test_a_save_that_grace_cut_short_is_reported_and_not_resumed_from(two_nodes):
    script = f"""
        if {FIRST}; then
          mkdir step-1; echo 1 > step-1/model.pt; sleep 0.1
          trap 'mkdir step-2; echo 2 > step-2/model.pt; exec sleep 1000' TERM
          sleep 1000 & echo ready; wait
        fi
        echo found step-*"""
    job, ended = submit_and_move(two_nodes, script, "--set", "grace=1s")
    assert two_nodes.logs(job).endswith("found step-1\n")
    assert "`grace` ran out" in warnings(ended)
    assert two_nodes.fetch(job, "--attempt", 1)["unfinished/step-2/model.pt"] == b"2\n"


def test_half_of_an_archive_is_not_resumed_from(one_node):
    line = f"if {FIRST}; then printf 'PK\\3\\4half' > model.pt; exit 1; fi; ls"
    job = one_node.submit(line, "--restarts", 1)
    assert "model.pt" in warnings(one_node.finish(job))
    assert one_node.logs(job) == ""


@pytest.mark.parametrize(("reads", "is_warned"), [("true", True), ("cat ckpt.pt", False)])
def test_status_says_when_an_attempt_started_over(one_node, reads, is_warned):
    line = f"{FIRST} || {reads}; echo $MUSTER_ATTEMPT > ckpt.pt; ! {FIRST} || exit 1"
    job = one_node.submit(line, "--restarts", 1)
    assert ("`resume_command`" in warnings(one_node.finish(job))) == is_warned
    assert one_node.fetch(job, "--attempt", 1) == {"ckpt.pt": b"1\n"}


def test_status_says_when_there_was_nothing_to_resume_from(two_nodes):
    _, ended = submit_and_move(two_nodes, f"if {FIRST}; then echo ready; exec sleep 1000; fi")
    assert "it started over" in warnings(ended)


def test_the_resume_command_runs_once_there_is_a_save(one_node):
    prepares = "mkdir -p data; touch args.yaml data/x.bin"
    line = f"echo fresh; {prepares}; {FIRST} || echo saved > ckpt.pt; exit 1"
    job = one_node.submit(line, "--restarts", 2, "--set", "resume_command=cat ckpt.pt")
    one_node.finish(job)
    assert one_node.logs(job).split() == ["fresh", "fresh", "saved"]


def test_only_the_last_attempts_ends_are_kept(one_node):
    job = one_node.submit("echo $MUSTER_ATTEMPT > model.pt; exit 1", "--restarts", 4)
    one_node.finish(job, code=1)
    assert one_node.fetch(job, "--attempt", 2) == {"model.pt": b"2\n"}
    assert "are gone" in one_node.muster("fetch", job, "--attempt", 1, code=1).stderr


@pytest.mark.blob_folder
def test_a_damaged_save_gives_way_to_the_one_before(two_nodes):
    gate = two_nodes.gate()
    line = f"echo old > ckpt.pt; {gate.wait}; echo newest > ckpt.pt; exit 1"
    first = two_nodes.submit(line)
    wait_until(lambda: two_nodes.fetch(first))
    gate.open()
    two_nodes.finish(first, code=1)
    for blob in (two_nodes.state / "blobs").glob("??/*"):
        if blob.read_bytes() == b"newest\n":
            blob.chmod(0o600)
            blob.write_bytes(b"NEWEST\n")
    second = two_nodes.submit("cat ckpt.pt", "--set", f"resume_from={first}")
    assert '"ckpt.pt" is damaged' in warnings(two_nodes.finish(second))
    assert two_nodes.logs(second) == "old\n"


def test_a_job_whose_agent_is_away_succeeds_only_with_its_results(cluster):
    cluster.restart_coordinator("--node-timeout", "2s")
    agent = cluster.start_agent("a")
    job = cluster.submit("echo weights > model.bin; truncate -s 1G optimizer.bin")
    wait_until(lambda: [a["phase"] for a in cluster.status(job)["attempts"]] == ["ended"])
    kill(agent)
    wait_until(lambda: "waiting for node a" in cluster.status(job)["state_reason"])
    cluster.start_agent("a")
    assert len(cluster.finish(job)["attempts"]) == 1
    assert len(cluster.fetch(job)) == 2


def test_a_checkpoint_whose_shard_a_late_node_has_lost_is_not_committed(two_nodes):
    gates = [two_nodes.gate(str(n)) for n in (1, 2, 3)]
    script = "cd $MUSTER_CHECKPOINT_DIR"
    for n, gate in enumerate(gates, 1):
        announce = f"""echo '{{"checkpoint": "step-{n}"}}' >> $MUSTER_EVENTS"""
        script += f"""
            {gate.wait}
            mkdir step-{n}; echo {n} > step-{n}/shard$RANK; touch {two_nodes.folder}/{n}.$RANK
            until [ -e {two_nodes.folder}/{n}.$((1 - RANK)) ]; do sleep 0.02; done
            if [ $RANK = 0 ] && [ {n} != 3 ]; then {announce}; fi
            rm -rf step-{n - 1}; touch {two_nodes.folder}/done{n}.$RANK"""
    job = two_nodes.submit(script + "; exec sleep 1000", "--nodes", 2)
    gates[0].open()
    wait_until(lambda: two_nodes.status(job)["checkpoint"] == "step-1")
    late = two_nodes.agents[nodes_of(two_nodes.status(job))[1]]
    late.send_signal(signal.SIGSTOP)
    gates[1].open()
    gates[2].open()
    wait_until(lambda: len(list(two_nodes.folder.glob("done3.*"))) == 2)
    late.send_signal(signal.SIGCONT)
    wait_until(lambda: '"step-2" was not saved' in warnings(two_nodes.status(job)))
    assert two_nodes.status(job)["checkpoint"] == "step-1"


def test_a_snapshot_reads_only_what_has_changed(one_node):
    gate = one_node.gate()
    announce = """echo '{"checkpoint": "."}' >> $MUSTER_EVENTS"""
    job = one_node.submit(
        f"cd $MUSTER_CHECKPOINT_DIR; truncate -s 200M big; touch -d 2001-01-01 big; {announce}\n"
        f"{gate.wait}; echo 1 > small; {announce}"
    )
    wait_until(lambda: one_node.status(job)["checkpoint"])

    def bytes_read():
        return int(Path(f"/proc/{one_node.agents['a'].pid}/io").read_text().split()[1])

    before = bytes_read()
    gate.open()
    one_node.finish(job)
    assert bytes_read() - before < 20e6


def test_links_follow_their_targets_into_the_fetched_folder(one_node):
    job = one_node.submit(
        "mkdir ../runs; echo 1 > ../runs/a; ln -s ../runs runs; ln -s $MUSTER_SCRATCH_DIR cache\n"
        "echo 2 > $MUSTER_CHECKPOINT_DIR/m; ln -s $MUSTER_CHECKPOINT_DIR/m best\n"
        "echo 3 > last; ln -s $PWD/last $MUSTER_OUTPUT_DIR/last; ln -s $MUSTER_OUTPUT_DIR out"
    )
    one_node.finish(job)
    files = one_node.fetch(job)
    assert (files["best"], files["last"]) == (b"2\n", b"3\n")
    assert (one_node.folder / "fetched" / job / "runs" / "a").read_text() == "1\n"


@pytest.mark.parametrize("place", [".", "env"])
def test_results_beside_a_python_environment_are_stored(one_node, place):
    job = one_node.submit(
        f"python -m venv --without-pip {place}; mkdir {place}/out; echo 1 > {place}/out/a"
    )
    one_node.finish(job)
    assert one_node.fetch(job) == {str(Path(place, "out/a")): b"1\n"}


@pytest.mark.parametrize("content", ["pickle.dumps(bytes(9000))", "bytes(9000)"])
def test_a_save_that_stops_halfway_gives_way_to_the_last(one_node, content):
    gate = one_node.gate()
    write = f"""python -c "import pickle; open('ckpt.pkl', 'wb').write({content}[:%d])" """
    line = f"if {FIRST}; then {write % 10000}; {gate.wait}; {write % 5000}; exit 1; fi"
    job = one_node.submit(f"{line}; wc -c < ckpt.pkl", "--restarts", 1)
    wait_until(lambda: one_node.fetch(job))
    gate.open()
    one_node.finish(job)
    assert int(one_node.logs(job)) >= 9000


def test_files_that_are_worked_on_while_open_stay_as_they_are(two_nodes):
    opens = "exec 3>> results.bin 4<> rows.npy; echo 1 >&3; echo 2 >&4; echo ready; exec sleep 1000"
    job, _ = submit_and_move(two_nodes, f"if {FIRST}; then {opens}; fi; cat results.bin rows.npy")
    assert two_nodes.logs(job).endswith("1\n2\n")


def test_each_node_gets_its_own_file_of_a_path_back(two_nodes):
    script = f"""
        if {FIRST}; then echo $RANK > state.pt; fi
        echo rank $RANK has $(cat state.pt); touch {two_nodes.folder}/$MUSTER_ATTEMPT.$RANK
        until [ -e {two_nodes.folder}/$MUSTER_ATTEMPT.$((1 - RANK)) ]; do sleep 0.02; done
        [ $MUSTER_ATTEMPT = 3 ] || exit 1"""
    job = two_nodes.submit(script, "--nodes", 2, "--restarts", 2)
    two_nodes.finish(job)
    assert [two_nodes.logs(job).count(f"rank {n} has {n}") for n in (0, 1)] == [3, 3]
    assert sorted(two_nodes.fetch(job).values()) == [b"0\n", b"1\n"]


@pytest.mark.parametrize("flag", ["--nodes", "--procs"])
def test_shards_are_not_mixed_when_grace_runs_out_for_one_rank(two_nodes, flag):
    script = """
        if [ -n "$AGAIN" ]; then cat shard-*; exit; fi
        echo old > shard-$RANK.pt
        if [ $RANK = 0 ]; then trap 'echo new > shard-0.pt; exit' TERM; else trap '' TERM; fi
        sleep 1000 & wait"""
    job = two_nodes.submit(script, flag, 2, "--set", "grace=1s")
    wait_until(lambda: len(two_nodes.fetch(job)) == 2)
    two_nodes.muster("stop", job)
    assert "`grace` ran out" in warnings(two_nodes.finish(job, code=None))
    again = two_nodes.submit(script, "--set", f"resume_from={job}", "--env", "AGAIN=1")
    two_nodes.finish(again)
    assert two_nodes.logs(again) == "old\nold\n"


def test_a_crash_on_what_an_earlier_attempt_left_points_to_a_fresh_workdir(one_node):
    ended = one_node.finish(one_node.submit("mkdir runs; exit 1", "--restarts", 1), code=1)
    assert "`fresh_workdir: true`" in ended["root_cause"]["next_step"]
