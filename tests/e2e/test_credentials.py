"""Keys, credentials and what git excludes stay behind, alike for the command and both SDKs.

The command sends its files through the C++ SDK's AttachFiles, and only prints its notes.
"""

import shutil

import pytest
from credential_cases import KEY
from sdk_client import connect, send_with_both
from test_left_behind import commit, git

client = pytest.fixture(connect)
send = pytest.fixture(send_with_both)
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def test_the_notes_name_the_files_and_their_advice_works(one_node, send):
    files = {".ssh/a": "", ".ssh/b": "", "[1].pem": KEY, ".env": "A=1", "sub/.env.local": "A=1"}
    for name, text in {**files, ".env.example": "A="}.items():
        one_node.write(f"code/{name}", text)
    arrived, said = send("code")
    assert arrived == {".env", "sub/.env.local", ".env.example"}
    assert "left behind .ssh (credentials), [1].pem (a private key); give" in said
    assert "sending .env, sub/.env.local, which" in said
    assert "`muster secret set NAME`" in said
    lines = []
    while "left behind" in said:
        lines.append(said.split("such as `")[1].split("`")[0])
        assert len(lines) <= 2
        one_node.write("code/.musterignore", "\n".join(lines))
        arrived, said = send("code")
    assert arrived > files.keys()


def test_an_input_goes_whole_with_a_warning(one_node, send):
    for name in ("code/.netrc", "certs/a.pem"):
        one_node.write(name, KEY)
    arrived, said = send("code", inputs=["code/.netrc", "certs"])
    assert arrived == {".netrc", "certs/a.pem"}
    assert "the input certs is sent with credentials: certs/a.pem" in said


@needs_git
def test_gits_excludes_count_in_any_kind_of_checkout(one_node, send, monkeypatch):
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    one_node.write("repo/.gitignore", "!wanted.local\n")
    one_node.write("repo/.musterignore", "!asked.local\n")
    commit(one_node, "repo", "pkg/tracked.local", "pkg/tracked.swp", "pkg/id_rsa")
    git(one_node, "repo", "worktree", "add", "../tree")
    commit(one_node, "repo/inner", "a")
    one_node.write("repo/.git/info/exclude", "*.local\n/pkg/mine/\n!kept.swp\n")
    one_node.write("repo/inner/.git/info/exclude", "/b\n")
    one_node.write("../home/.config/git/ignore", "*.swp\n")
    for top in ("repo", "tree"):
        for name in ("a.local", "wanted.local", "asked.local", "mine/a", "a.swp", "kept.swp", "b"):
            one_node.write(f"{top}/pkg/{name}", "")
    one_node.write("repo/inner/b", "")

    kept = {"tracked.local", "tracked.swp", "wanted.local", "kept.swp", "b"}
    at_top = {".gitignore", ".musterignore", "pkg/asked.local", *(f"pkg/{name}" for name in kept)}
    arrived, said = send("repo")
    assert arrived == at_top | {"inner/a"}
    assert "left behind inner/b, pkg/a.local, pkg/a.swp, pkg/mine, which git excludes" in said
    assert send("tree")[0] - {".git"} == at_top
    assert send("repo/pkg")[0] == send("tree/pkg")[0] == kept

    one_node.write("../home/.gitconfig", "[core]\nexcludesFile = ~/other\n")
    one_node.write("../home/other", "b\n")
    assert send("tree/pkg")[0] == kept - {"b"} | {"a.swp"}
    one_node.write("plain/b", "")
    assert send("plain")[0] == {"b"}


def test_a_crash_on_a_private_file_says_why(one_node):
    one_node.write(".git/info/exclude", "local.json\n")
    for name in ("local.json", ".aws/config", "tls.key"):
        one_node.write(name, KEY)
    for path, said in [
        ("local.json", "not sent with the job, because .git/info/exclude leaves it out; list"),
        (".aws/config", "or add the line `!.aws` to .musterignore"),
        ("tls.key", "tls.key was not sent with the job (a private key); give the job"),
    ]:
        assert said in one_node.muster("run", "--", "cat", path, code=1).stderr
