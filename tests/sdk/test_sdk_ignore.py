"""The ignore rules, against git itself."""

import os
import random
import shutil
import subprocess

import pytest
from muster._files.workdir import Workdir

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

FILES = [
    *("a.log", "b.txt", "B.TXT", "#x", "!x", "a b", "end ", "]", "[a]", "-", "a*", "é", "7", "x\\"),
    *("a/a.log", "a/b/c", "a/b/a/b.txt", "a/ab", "b/a", "b/c/a/c", "ab/c", "c"),
]
RULES = [
    *("*.log", "/*.log", "a", "a/", "/a", "a/b", "a/*", "a/**", "**/a", "**/a/", "a/**/c", "**"),
    *("*", "*/", "/*", "*/*", "**/b/**", "**/a/**/c", "***/c", "a**", "?", "??", "a?b", "a/?"),
    *("#x", r"\#x", r"\!x", "a b", "end ", r"end\ ", "c   ", r"a\*", "x\\", "x\\\\", r"a\/b", "/"),
    *("[ab]", "[!ab]", "[^a-c]", "[]]", "[!]]", r"\[a]", "[a", "[a-]", "[c-a]", "a[/]b", "[--9]"),
    *("[[:digit:]]", "[[:upper:]].*", "[[:bad:]]", "[[:alpha:]-]", "[[:a]", r"[\]]", "é", "a//b"),
    *("*.*", "*a*b*", "*.t*t", "b.txt/", "", "!"),
]


def make(folder, ignore_files):
    for name, text in {**dict.fromkeys(FILES, ""), **ignore_files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def git(folder, *words):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", *words], cwd=folder, env=env)


def kept_by_git(folder):
    return set(git(folder, "ls-files", "-z", "--others", "--exclude-standard").split(b"\0")[:-1])


def kept(folder):
    return {path for path, file in Workdir(folder).files.items() if file.is_regular}


@needs_git
def test_each_rule_alone_and_in_random_company(tmp_path):
    chance = random.Random(1)

    def some_rules():
        return "\n".join(chance.choice(["", "!"]) + rule for rule in chance.sample(RULES, 5))

    cases = [{".gitignore": rule} for rule in RULES]
    cases += [{".gitignore": some_rules(), "a/.gitignore": some_rules()} for _ in range(80)]
    git(tmp_path, "init", "-q")
    for case in cases:
        make(tmp_path, case)
        assert kept(tmp_path) == kept_by_git(tmp_path), case


@needs_git
def test_the_repositorys_files_above_the_workdir_count(tmp_path):
    repository = tmp_path / "repository"
    make(repository, {".gitignore": "*.txt\n/a/b/c\n/ab", ".musterignore": "*.log"})
    (tmp_path / ".gitignore").write_text("*")
    assert kept(repository / "a") == {b"a.log", b"ab", b"b/c", b"b/a/b.txt"}
    git(repository, "init", "-q")
    assert kept(repository / "a") == kept_by_git(repository / "a") == {b"a.log", b"ab"}
    assert kept(repository / "ab") == {b"c"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_musterignore_has_the_last_word(tmp_path, encoding, line_end):
    make(tmp_path, {".gitignore": "*\n"})
    (tmp_path / ".musterignore").write_bytes(f"!*.log {line_end}!é{line_end}".encode(encoding))
    assert kept(tmp_path) == {b"a.log", "é".encode()}


def test_many_wildcards_do_not_stall(tmp_path):
    deep = tmp_path.joinpath(*"a" * 40)
    deep.mkdir(parents=True)
    (deep / ("a" * 200)).touch()
    (tmp_path / ".gitignore").write_text("*a" * 30 + "*b\n" + "**/a/" * 20 + "b\n")
    assert len(kept(tmp_path)) == 2
