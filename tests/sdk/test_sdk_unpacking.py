"""A file list is checked before anything is written. No honest coordinator sends these."""

import muster
import pytest
from muster._files.download import download
from muster.api import FileEntry

DIGEST = "0" * 64


@pytest.mark.parametrize(
    "entries",
    [
        [FileEntry(path=b"../up", folder=True)],
        [FileEntry(path=b"a/../../up", digest=DIGEST)],
        [FileEntry(path=b"/absolute", digest=DIGEST)],
        [FileEntry(path=b"", digest=DIGEST)],
        [FileEntry(path=b"a\0b", digest=DIGEST)],
        [FileEntry(path=b"a", digest="../../up")],
        [FileEntry(path=b"a")],
        [FileEntry(path=b"link", link_target=b"/")],
        [FileEntry(path=b"a/link", link_target=b"../..")],
        [FileEntry(path=b"here", link_target=b"."), FileEntry(path=b"up", link_target=b"here/..")],
        [FileEntry(path=b"a", link_target=b"."), FileEntry(path=b"a/b", link_target=b"..")],
        [FileEntry(path=b"a", link_target=b"b"), FileEntry(path=b"a", digest=DIGEST)],
    ],
)
def test_no_entry_leads_out_of_the_folder(tmp_path, entries):
    with pytest.raises(muster.DamagedFile, match="leads out of its folder"):
        download(None, entries, tmp_path / "in" / "here", None)
    assert not list(tmp_path.iterdir())
