"""Moving a cluster into a bucket and out again, and coordinators that share no folder."""

import shutil
import signal
from contextlib import closing

import pytest
from bucket_cluster import LARGE, MEDIUM, BucketCluster
from harness import kill, wait_until
from s3_proxy import refusal
from test_backup import History

both_stores = pytest.mark.parametrize(
    "store", [pytest.param("sqlite", marks=pytest.mark.slow), "postgres"], indirect=True
)
only_postgres = pytest.mark.parametrize("store", ["postgres"], indirect=True)
NUMBERS = "".join(f"{number}\n" for number in range(1, 500_001))


@pytest.fixture
def site(tmp_path, s3, store):
    with closing(BucketCluster(tmp_path, s3, store)) as made:
        yield made


def start_in_an_empty_folder(site):
    """As on another machine at the same address. Clients keep their connection file."""
    kill(site.coordinator)
    kept = site.folder / "kept-admin.yaml"
    shutil.copy(site.state / "admin.yaml", kept)
    shutil.rmtree(site.state)
    site.start_coordinator()
    assert (site.state / "admin.yaml").read_text() == kept.read_text()


def refusal_of(site, folder, *flags):
    flags = ("--state-dir", site.folder / folder, "--listen", "127.0.0.1:0", *flags)
    result = site.run("muster-coordinator", *flags, code=None)
    assert result.returncode != 0
    return result.stderr


@both_stores
def test_a_cluster_moves_its_files_into_a_bucket(site):
    url, site.blob_store = site.blob_store, None
    site.start_coordinator("--blob-dir", site.folder / "disk")
    site.start_agent("a")
    large = site.reverse(LARGE).stdout.strip()
    many = site.submit("for i in $(seq 200); do echo $i > $i; done")
    site.finish(large)
    site.finish(many)
    history = History(site)
    kill(site.coordinator)

    # A move that is cut off has removed nothing, so the cluster can also go on as it was.
    site.blob_store = url
    site.proxy.interfere = lambda r: refusal(403, "AccessDenied") if "uploads" in r.query else None
    flags = ("--state-dir", site.state, "--listen", site.address, *site.store_flags())
    kill(site.start_and_await("403 AccessDenied", "muster-coordinator", *flags))
    site.blob_store = None
    site.start_coordinator()
    assert site.fetch(large, "--attempt", 1) == {"out": LARGE[::-1]}

    site.blob_store = url
    site.proxy.interfere = lambda request: None
    site.restart_coordinator()
    assert not any((site.folder / "disk").glob("??/*"))
    shutil.rmtree(site.folder / "disk")
    start_in_an_empty_folder(site) if site.store else site.restart_coordinator()
    assert site.fetch(large) == {"out": LARGE[::-1]}
    assert site.fetch(many) == {str(i): f"{i}\n".encode() for i in range(1, 201)}
    history.check()


@pytest.mark.slow
@only_postgres
def test_a_standby_with_a_folder_of_its_own_has_all_that_was_acknowledged(site, postgres):
    site.start_coordinator("--lease", "1s")
    flags = ("--state-dir", site.folder / "second", "--listen", "127.0.0.1:0", "--lease", "1s")
    standby = site.start_and_await("standing by", "muster-coordinator", *flags, *site.store_flags())
    wait_until(lambda: "," in site.connection("join")["address"])
    wait_until(lambda: "," in site.connection("admin")["address"])
    site.start_agent("a")
    ada = site.add_user("ada")
    adas = site.check_reversed(site.reverse(MEDIUM, *ada), MEDIUM)
    talker = site.submit("seq 500000")
    site.finish(talker)
    history = History(site)
    assert len(site.objects(f"state/logs/{talker}")) >= 2

    site.coordinator.send_signal(signal.SIGSTOP)
    wait_until(lambda: "listening on" in standby.output())
    history.check()
    assert site.logs(talker) == NUMBERS
    site.proxy.take_requests()
    site.muster("resubmit", *ada, adas)  # It needs to know what ada has sent.
    second = site.folder / "second"
    assert (second / "authority.pem").read_text() == (site.state / "authority.pem").read_text()
    dump = postgres.query(site.store, "SELECT encode(data, 'escape') FROM state_files")
    for secret in ("PRIVATE KEY", site.connection("admin")["token"], "muster-secret-key"):
        assert secret not in dump

    # The first one's folder is out of date when it leads again.
    site.coordinator.send_signal(signal.SIGCONT)
    kill(standby)
    wait_until(lambda: site.coordinator.output().count("listening on") == 2)
    assert site.logs(history.running) == "before\nbetween\nafter\n"
    site.muster("rm", talker)
    rows = f"SELECT count(*) FROM state_files WHERE name LIKE 'logs/{talker}/%'"
    wait_until(lambda: postgres.query(site.store, rows).strip() == "0")
    assert not site.objects(f"state/logs/{talker}")


@only_postgres
def test_output_is_kept_while_the_bucket_is_away(site):
    site.start_coordinator()
    site.start_agent("a")
    gate, end = site.gate(), site.gate("end")
    job = site.submit(f"echo 0; {gate.wait}; seq 500000; {end.wait}")
    site.await_output(job, "0")
    site.proxy.interfere = lambda request: refusal(403, "AccessDenied")
    gate.open()
    site.await_output(job, "500000")
    site.proxy.interfere = lambda request: None
    end.open()
    site.finish(job)
    start_in_an_empty_folder(site)
    assert site.logs(job) == "0\n" + NUMBERS


@pytest.mark.slow
@only_postgres
def test_a_coordinator_with_other_settings_is_refused(site):
    site.start_coordinator()
    assert "not leading" not in site.coordinator.output()
    store = ("--store", site.store)
    assert f"add --blob-store {site.blob_store}" in refusal_of(site, "none", *store)
    other = (*store, "--blob-store", site.blob_store + "-other")
    assert "is not the leader's" in refusal_of(site, "standby", *other)
    kill(site.coordinator)
    assert "does not have them" in refusal_of(site, "leader", *other)
    key = ("--secret-key", site.folder / "other.key")
    assert "does not open with" in refusal_of(site, "key", *site.store_flags(), *key)
    start_in_an_empty_folder(site)


@both_stores
def test_a_backup_is_restored_into_the_same_bucket_another_one_and_a_folder(site):
    site.start_coordinator()
    site.start_agent("a")
    history = History(site)

    def check_done():
        shutil.rmtree(site.folder / "fetched", ignore_errors=True)
        assert (site.logs(history.done), site.fetch(history.done)) == ("early\n", {"made": b"1\n"})

    def restore(*flags):
        site.coordinator.terminate()
        site.coordinator.wait()
        shutil.rmtree(site.state)
        flags = (history.backup, "--state-dir", site.state, *site.store_flags(), *flags)
        return site.muster("restore", *flags, code=None)

    site.muster("rm", history.done)
    site.muster("restore", history.backup, "--overwrite")
    if site.store:
        start_in_an_empty_folder(site)
        # With logs that this folder has never had.
        site.muster("backup", history.backup, "--overwrite")
    history.check()

    first = site.blob_store
    for site.blob_store in (first, first + "-second", None):
        restored = restore("--overwrite")
        assert restored.returncode == 0, restored.stderr
        if site.store and site.blob_store:
            shutil.rmtree(site.state)
        site.start_coordinator()
        check_done()
