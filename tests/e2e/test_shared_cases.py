"""Holds the `muster` program and the Python SDK to the tables in tests/cases.

tests/common/cases_test.cc reads the two that are YAML for the C++ side.
"""

import codecs
import os
import re
import shutil
import subprocess

import connection_cases
import credential_cases
import ignore_cases
import muster
import pytest
import yaml
from google.protobuf import text_format
from harness import ROOT
from muster._files.download import check_file_list, download
from muster._text import printable
from sdk_client import connect, send_with_both

client = pytest.fixture(connect)
send = pytest.fixture(send_with_both)


def table(name):
    return yaml.safe_load((ROOT / "tests/cases" / name).read_bytes())


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("random_cases", [60, pytest.param(500, marks=pytest.mark.slow)])
def test_ignore_files_mean_what_they_do_to_git(one_node, send, random_cases):
    top = one_node.work / "cases"
    ignore_cases.lay_out(top, random_cases)
    everything = sum(path.is_file() for path in top.rglob("*"))
    git = "git init -q && git ls-files -z --others --exclude-per-directory=.gitignore"
    listed = subprocess.check_output(git, shell=True, cwd=top, env=one_node.env)
    expected = set(os.fsdecode(listed).split("\0")[:-1])
    assert 0.3 < len(expected) / everything < 0.9
    assert {path for path in send("cases")[0] if (top / path).is_file()} == expected


def test_ignore_files_are_read_as_editors_save_them(one_node, send):
    for i, content in enumerate(ignore_cases.SAVED):
        for name in ("first", "lást", "kept"):
            one_node.write(f"cases/{i}/{name}", "")
        (one_node.work / f"cases/{i}/.gitignore").write_bytes(content)
    folders = range(len(ignore_cases.SAVED))
    assert send("cases")[0] == {f"{i}/{name}" for i in folders for name in ("kept", ".gitignore")}


def test_an_ignore_file_can_neither_stall_nor_be_of_any_size(one_node, client, send):
    one_node.write(f"cases/{ignore_cases.DEEP_FILE}", "")
    rules = one_node.write("cases/.gitignore", ignore_cases.MANY_WILDCARDS)
    assert send("cases")[0] == {".gitignore", ignore_cases.DEEP_FILE}
    os.truncate(rules, 2 << 20)
    complaint = "cases/.gitignore is larger than the limit of 1 MiB"
    assert complaint in one_node.muster("submit", "job.yaml", code=2).stderr
    with pytest.raises(muster.InvalidJob, match=complaint):
        client.submit("job.yaml")


def test_credentials_stay_behind(one_node, send):
    expected = credential_cases.lay_out(one_node.work / "cases")
    arrived, said = send("cases")
    assert arrived == expected
    assert said.count("left behind") == 1


def test_a_saved_connection_file_works_like_the_original(cluster):
    original, copy = (cluster.state / "admin.yaml").read_text(), cluster.work / "c.yaml"
    for how, save in connection_cases.SAVED.items():
        print(how)
        saved = save(original)
        copy.write_bytes(saved if isinstance(saved, bytes) else saved.encode())
        assert cluster.json("nodes", "--config", copy)["nodes"] == []
        with muster.Client(config=copy, connect_patience=60) as connected:
            assert connected.nodes() == []


def test_a_damaged_connection_file_is_refused_without_showing_its_token(cluster):
    original = (cluster.state / "admin.yaml").read_text()
    for damage, complaint in connection_cases.DAMAGED:
        copy = cluster.write("c.yaml", damage(original))
        with pytest.raises(muster.ConfigError) as raised:
            muster.Client(config=copy)
        for said in (str(raised.value), cluster.muster("nodes", "--config", copy, code=2).stderr):
            assert re.search(f"c.yaml.*({complaint})", said)
            assert cluster.connection("admin")["token"] not in said


def test_no_file_list_leads_out_of_the_folder(tmp_path):
    def entries(text):
        text = f"entries: [{text}]".replace("SUM", repr("0" * 64))
        return text_format.Parse(text, muster.api.FileTree()).entries

    cases = table("file_lists.yaml")
    for text in cases["accepted"]:
        check_file_list(entries(text))
    for text in cases["refused"]:
        with pytest.raises(muster.DamagedFile, match="leads out of its folder"):
            download(None, entries(text), tmp_path / "in" / "here", None)
    assert not list(tmp_path.iterdir())


def test_text_is_made_printable():
    for case in table("printable.yaml"):
        assert printable(codecs.escape_decode(case["text"])[0]) == case["shown"]
