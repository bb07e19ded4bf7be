"""Tells which of a job's files are keys or credentials, as the `muster` program does."""

from __future__ import annotations

import heapq
import posixpath
import re
import string
from collections import Counter
from typing import NamedTuple

from .._text import decode
from .left_out import HOLDS_TOKEN, IS_CLUSTER_STATE, IS_CREDENTIALS, IS_PRIVATE_KEY, pattern_for
from .paths import is_under
from .scan import LocalFile, Tree


def _places(text: bytes) -> tuple[bytes, ...]:
    return tuple(b"/" + place for place in text.split())


# These end a path, in whole names.
_FOLDERS = _places(
    b""".aws .azure .config/gcloud .config/gh .config/muster .config/rclone .gnupg .kube .oci .ssh
    .password-store"""
)
_FILES = _places(
    b""".boto .cargo/credentials .cargo/credentials.toml .config/git/credentials .databrickscfg
    .docker/config.json .dockercfg .git-credentials .huggingface/token .modal.toml .my.cnf .netrc
    .pgpass .pypirc .s3cfg .terraformrc .vault-token _netrc containers/auth.json
    credentials.tfrc.json huggingface/stored_tokens huggingface/token kaggle.json rclone.conf
    .dvc/config.local .streamlit/secrets.toml netrc"""
)
_KEY_NAMES = _places(b"id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk id_rsa")
_KEY_STORE_ENDINGS = (b".jks", b".keytab", b".p12", b".pfx", b".ppk")
_KEY_ENDINGS = (b".der", b".key", b".p8", b".pem")
_TELLING_WORD = re.compile(b"account|admin|auth|backup|cred|id_|key|priv|secret|token")
_TEMPLATE_ENDINGS = (b".dist", b".example", b".sample", b".template")
_FOLDER = re.compile(b"(?:%s)(?=/|\\Z)" % b"|".join(map(re.escape, _FOLDERS)))
_LONE_TOKEN = re.compile(r"(?:hf|ghp|github_pat)_\w{30,}", re.ASCII)
# What the AWS console offers for download, whose columns have changed over the years.
_AMAZONS_TABLE = re.compile(
    r"(?i)awsaccesskeyid=|(?=user name,|access key id,).*,(?:secret access key|password,console )"
)
_ENCRYPTION_SCHEME = bytes.fromhex("06092a864886f70d0105")

_BYTES_READ = 16 << 10
_SMALLEST_CREDENTIAL = 32
# Reading every small file would double the time that a large workdir takes.
_MOST_FILES_READ = 2000
# More files than this of one folder and extension are data, and come last.
_MOST_ALIKE = 100


class Found(NamedTuple):
    reason: str  # A value of Workdir.left_out.
    folder: bytes = b""  # The folder of credentials that it is in, such as .ssh.


def find_credentials(files: Tree) -> dict[bytes, Found]:
    """Every file is judged by its name, and a bounded number by their first bytes too."""
    found: dict[bytes, Found] = {}
    certain, candidates = [], []
    for path, file in files.items():
        rooted, is_small = b"/" + path, file.size <= _BYTES_READ
        if b"/." in rooted and (folder := _FOLDER.search(rooted)):
            found[path] = Found(IS_CREDENTIALS, rooted[1 : folder.end()])
        elif rooted.endswith(_KEY_NAMES) or path.endswith(_KEY_STORE_ENDINGS):
            found[path] = Found(IS_PRIVATE_KEY)
        elif rooted.endswith(_FILES):
            found[path] = Found(IS_CREDENTIALS)
        elif file.size and (
            rooted.endswith((*_KEY_ENDINGS, b"/.npmrc"))
            or (is_small and path.endswith((b".yaml", b".yml")))
        ):
            certain.append(path)
        elif file.size >= _SMALLEST_CREDENTIAL and (is_small or _has_telling_name(path)):
            candidates.append(path)
    for path in certain + _likeliest(candidates):
        if reason := _reason_by_content(path, _head_of(files[path])):
            found[path] = Found(reason)
    _add_targets_of_links(files, found)
    return found


def can_bring_back_credentials(line: bytes) -> bool:
    """A `!` line for everything of a kind, such as `!*.json` or `!*/`, is not meant for them."""
    pattern = line[1:].removesuffix(b"/")
    name = posixpath.basename(pattern).removeprefix(b".")
    return line.startswith(b"!") and (
        not name.startswith((b"*", b"?", b"["))
        or name.endswith(_KEY_ENDINGS + _KEY_STORE_ENDINGS)
        or _FOLDER.search(b"/" + pattern) is not None
    )


def is_env_file(path: bytes) -> bool:
    """A .env file, which jobs often need, but not a template of one."""
    name = path.rpartition(b"/")[2]
    is_env = name.endswith(b".env") or name.startswith(b".env.") or name == b".envrc"
    return is_env and not name.endswith(_TEMPLATE_ENDINGS)


def _has_telling_name(path: bytes) -> bool:
    return _TELLING_WORD.search(path.rpartition(b"/")[2].lower()) is not None


def _likeliest(paths: list[bytes]) -> list[bytes]:
    """Those with few of their like, then telling names, then those near the top."""
    if len(paths) <= _MOST_FILES_READ:
        return paths
    patterns = list(map(pattern_for, paths))
    alike = Counter(patterns)
    ranks = (
        (alike[pattern] > _MOST_ALIKE, not _has_telling_name(path), path.count(b"/"), path)
        for path, pattern in zip(paths, patterns)
    )
    return [rank[-1] for rank in heapq.nsmallest(_MOST_FILES_READ, ranks)]


def _head_of(file: LocalFile) -> bytes:
    try:
        with open(file.location, "rb", buffering=0) as opened:
            return opened.read(_BYTES_READ)
    except OSError:
        return b""  # It fails the upload, with its own message.


def _split_sequence(der: bytes) -> tuple[int, bytes]:
    """The length that a DER sequence states, and all that follows it; (-1, b"") if it is none."""
    if len(der) < 4 or der[0] != 0x30 or der[1] == 0x80 or der[1] > 0x82:
        return -1, b""
    more = max(der[1] - 0x80, 0)
    return int.from_bytes(der[2 : 2 + more], "big") if more else der[1], der[2 + more :]


def _is_der_private_key(der: bytes) -> bool:
    """PKCS #8, PKCS #1 and SEC 1 begin with a version, unlike certificates and public keys."""
    length, rest = _split_sequence(der)
    return length == len(rest) and (
        rest.startswith((b"\x02\x01\x00", b"\x02\x01\x01"))
        or _split_sequence(rest)[1].startswith(_ENCRYPTION_SCHEME)
    )


def _reason_by_content(path: bytes, head: bytes) -> str:
    """Code or prose that quotes a key is no key, so the file must also begin as its kind does."""
    text = decode(head).strip(string.whitespace)
    lines = "\n" + text
    has_key = "PRIVATE KEY-----" in text or "PRIVATE KEY BLOCK-----" in text
    is_pem = text.startswith(("-----BEGIN ", "Bag Attributes")) or path.endswith(_KEY_ENDINGS)
    is_other_key = text.startswith("PuTTY-User-Key-File-") or "\nAGE-SECRET-KEY-1" in lines
    if (has_key and is_pem) or is_other_key or _is_der_private_key(head):
        return IS_PRIVATE_KEY
    if text.startswith(("muster backup 1\n", "muster-secret-key-")):
        return IS_CLUSTER_STATE
    is_yaml = "\ntoken:" in lines and "\naddress:" in lines and "\nca:" in lines
    is_json = text.startswith("{")
    has_keys = is_yaml or (is_json and "token" in text and "address" in text)
    if has_keys and "-----BEGIN CERTIFICATE-----" in text:
        return HOLDS_TOKEN
    is_googles = is_json and (
        ('"private_key"' in text and (has_key or '"service_account"' in text))
        or ('"authorized_user"' in text and '"refresh_token"' in text)
    )
    is_amazons = (text.startswith("[") and "\naws_secret_access_key" in text) or bool(
        _AMAZONS_TABLE.match(text)
    )
    is_kubeconfig = ("\nkind: Config\n" in lines or "\nkind: Config\r" in lines) and (
        " client-key-data:" in text or " token:" in text
    )
    is_npms = posixpath.basename(path) == b".npmrc" and ("_auth" in text or "_password" in text)
    is_any = is_googles or is_amazons or is_kubeconfig or is_npms or _LONE_TOKEN.fullmatch(text)
    return IS_CREDENTIALS if is_any else ""


def _add_targets_of_links(files: Tree, found: dict[bytes, Found]) -> None:
    """Dotfiles are often kept under other names, with links such as .netrc -> dotfiles/netrc."""
    pending = sorted(found)
    while pending:
        link = pending.pop()
        if not files[link].link_target:
            continue
        folder = posixpath.dirname(link)
        target = posixpath.normpath(posixpath.join(folder, files[link].link_target))
        for path in sorted(path for path in files if is_under(path, target) and path not in found):
            found[path] = Found(found[link].reason, b"" if path == target else target)
            pending.append(path)
