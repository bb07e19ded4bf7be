"""The config file is read without a YAML library, however it was saved."""

import json
from contextlib import closing

import muster
import pytest
import yaml
from harness import Cluster
from muster._config import Connection, load_connection


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("config"))) as cluster:
        cluster.start_coordinator()
        return (cluster.state / "admin.yaml").read_text()


def dumped(**options):
    return lambda text: yaml.safe_dump(yaml.safe_load(text), **options)


SAVED = {
    "as written": lambda text: text,
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "no last line end": str.rstrip,
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "indented": lambda text: "".join("  " + line for line in text.splitlines(keepends=True)),
    "comments": lambda text: text.replace("\ntoken", "  # lab\n\n# mine: x\ntoken") + "# end\n",
    "capitals": lambda text: text.replace("address:", "Address :").replace("ca: |", "CA: |-"),
    "folded": lambda text: text.replace("ca: |", "ca: >  # the lab's"),
    "value on the next line": lambda text: text.replace("token: ", "token:\n  "),
    "by PyYAML": dumped(),
    "with markers": dumped(explicit_start=True, explicit_end=True, version=(1, 1)),
    "single quotes": dumped(default_style="'"),
    "double quotes": dumped(default_style='"', width=40),
    "flow": dumped(default_flow_style=True),
    "JSON": lambda text: json.dumps(yaml.safe_load(text)),
    "JSON with tabs": lambda text: json.dumps(yaml.safe_load(text), indent="\t").replace(
        "/", r"\/"
    ),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_saved_copy_reads_like_the_original(original, tmp_path, how):
    saved = SAVED[how](original)
    (tmp_path / "c.yaml").write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    values = yaml.safe_load(original)
    expected = Connection(values["address"], values["token"], values["ca"])
    assert load_connection(tmp_path / "c.yaml") == expected


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda text: "", "`address` must be HOST:PORT"),
        (lambda text: text.replace("address: ", "address: https://"), "must be HOST:PORT"),
        (lambda text: text.replace("token: ", "token: a b"), "`token` is missing or damaged"),
        (lambda text: text[:-100], "`ca` must hold a PEM certificate"),
        (lambda text: text[:-200] + text[-136:], "`ca` must hold a PEM certificate"),
        (lambda text: text.replace("version: 1", "version: 2\nnew: x"), "from a newer Muster"),
        (lambda text: text + "adress: x\n", '"adress" is not a key'),
        (lambda text: text + "token: x\n", '"token" is given twice'),
        (lambda text: "\n\nnonsense\n" + text, "line 3 is not `key: value`"),
        (lambda text: text + "#" * 300_000, "limit of 256 KiB"),
    ],
)
def test_a_damaged_copy_is_refused_without_showing_its_token(original, tmp_path, damage, complaint):
    (tmp_path / "c.yaml").write_text(damage(original))
    with pytest.raises(muster.ConfigError, match=f"c.yaml.*{complaint}") as raised:
        muster.Client(config=tmp_path / "c.yaml")
    assert yaml.safe_load(original)["token"] not in str(raised.value)


def test_where_it_is_looked_for(original, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("MUSTER_CONFIG", raising=False)
    with pytest.raises(muster.Unreachable, match="no cluster is configured"):
        muster.Client()
    usual = tmp_path / ".config/muster/config.yaml"
    usual.parent.mkdir(parents=True)
    usual.write_text(original)
    assert repr(muster.Client()) == f"Client({yaml.safe_load(original)['address']!r})"
    monkeypatch.setenv("MUSTER_CONFIG", str(tmp_path / "missing.yaml"))
    with pytest.raises(muster.ConfigError, match=r"cannot read .*missing\.yaml"):
        muster.Client()
    with pytest.raises(muster.ConfigError, match="give all of address, token and ca"):
        muster.Client("127.0.0.1:1")
