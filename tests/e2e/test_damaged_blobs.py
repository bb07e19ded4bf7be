"""A damaged blob is noticed when it is read, and the next upload of its content replaces it."""

import hashlib

import pytest

CODE = "echo trained\n"


def stored(folder, content):
    digest = hashlib.sha256(content.encode()).hexdigest()
    return folder / digest[:2] / digest


@pytest.mark.blob_folder
@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("spoilt", [CODE.upper(), "", CODE * 2], ids=["changed", "cut", "longer"])
def test_the_next_submit_heals_a_damaged_file(cluster, is_shared, spoilt):
    blobs = cluster.state / "blobs"
    if is_shared:
        shared = cluster.folder / "shared"
        shared.mkdir()
        blobs = shared / "blobs"
        cluster.restart_coordinator("--shared-dir", shared, "--blob-dir", blobs)
    cluster.write("train.sh", CODE)
    first = cluster.submit("sh train.sh", "--wait-for-hardware")
    blob = stored(blobs, CODE)
    blob.write_text(spoilt)
    cluster.start_agent("a")
    assert cluster.muster("wait", first, code=None).returncode != 0
    assert blob.with_suffix(".damaged").read_text() == spoilt
    assert cluster.muster("run", "--", "sh", "train.sh").stdout == "trained\n"


@pytest.mark.blob_folder
def test_the_next_submit_heals_a_damaged_list_of_files(cluster):
    cluster.write("train.sh", CODE)
    cluster.submit("sh train.sh", "--wait-for-hardware")
    (listing,) = (p for p in cluster.state.glob("blobs/??/*") if b"train.sh" in p.read_bytes())
    intact = listing.read_bytes()
    listing.write_bytes(intact.replace(b"train.sh", b"brain.sh"))
    cluster.muster("submit", "--wait-for-hardware", "--", "true", code=None)
    cluster.submit("true", "--wait-for-hardware")
    assert listing.read_bytes() == intact


@pytest.mark.blob_folder
def test_a_backup_names_what_is_damaged_and_keeps_the_rest(one_node):
    job = one_node.submit("echo bad > model; echo good > other")
    one_node.finish(job)
    stored(one_node.state / "blobs", "bad\n").write_text("BAD\n")
    backup = one_node.folder / "cluster.backup"
    for _ in range(2):  # The second finds it set aside.
        said = one_node.muster("backup", backup, "--overwrite", code=1).stderr
        assert f'job {job}: "model"' in said
        assert '"other"' not in said
    stored(one_node.state / "blobs", "good\n").unlink()
    one_node.muster("restore", backup, "--overwrite")
    assert stored(one_node.state / "blobs", "good\n").read_text() == "good\n"

    one_node.finish(one_node.submit("echo bad > again"))
    one_node.muster("backup", backup, "--overwrite")
    assert one_node.fetch(job) == {"model": b"bad\n", "other": b"good\n"}
