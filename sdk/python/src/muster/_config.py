"""Finds and reads the file that says how to reach a cluster."""

from __future__ import annotations

import base64
import json
import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from ._text import decode, printable, quoted, read_up_to
from .errors import ConfigError, Unreachable

MAX_FILE_BYTES = 256 << 10
_FORMAT = 1
_MAX_ADDRESSES = 16
_KEYS = ("version", "address", "token", "ca")
_FIX = "copy the file again from the coordinator's state folder"

# The file is one flat map, so this much of YAML reads it however an editor or a library wrote it.
_QUOTED = r""""(?:[^"\\]|\\[\s\S])*"|'(?:[^']|'')*'"""
_COMMENT = r"(?<!\S)\#.*"
_BLOCK_ENTRY = re.compile(
    rf"""(?P<indent>[ ]*)(?P<key>{_QUOTED}|[\w-]+)[ \t]*:(?=\s)
    (?:(?:\s|{_COMMENT}$)*(?P<quoted>{_QUOTED})[ \t]*(?:\#.*)?
      |(?P<plain>.*(?:\n(?:(?P=indent)[ ].*|[ \t]*$))*))$""",
    re.VERBOSE | re.MULTILINE,
)
_FLOW_ENTRY = re.compile(
    rf"\s*(?P<key>{_QUOTED}|[\w-]+)\s*:\s*(?:(?P<quoted>{_QUOTED})|(?P<plain>[^,}}]*))\s*[,}}]"
)
_FILLER = re.compile(r"(?:[ \t]*(?:#.*|%YAML.*|---|\.\.\.|})?[ \t]*\n)*")


@dataclass(frozen=True)
class Connection:
    address: str  # HOST:PORT, or each coordinator's, with commas between.
    token: str = field(repr=False)
    ca: str = field(repr=False)


def default_config() -> Path:
    if named := os.environ.get("MUSTER_CONFIG"):
        return Path(named)
    usual = Path(os.path.expanduser("~/.config/muster/config.yaml"))
    if not os.path.lexists(usual):
        raise Unreachable(
            "no cluster is configured; set MUSTER_CONFIG to a coordinator's admin.yaml, or copy "
            "that file to ~/.config/muster/config.yaml"
        )
    return usual


def _read_text(path: Path) -> str:
    return re.sub("\r\n?", "\n", decode(read_up_to(MAX_FILE_BYTES, path, ConfigError)))


def read_ca(ca: str | bytes | os.PathLike[str]) -> str:
    """From PEM text, or from the path of a file."""
    given = decode(ca) if isinstance(ca, bytes) else os.fspath(ca)
    return given if "-----BEGIN" in given else _read_text(Path(given).expanduser())


def load_connection(path: Path) -> Connection:
    text = _read_text(path)
    try:
        values = _parse_map(text + "\n")
        version = values.get("version", str(_FORMAT))
        if version.isdecimal() and int(version) > _FORMAT:
            raise ConfigError("`version` is from a newer Muster; upgrade muster-client")
        if unknown := values.keys() - _KEYS:
            raise ConfigError(f"{quoted(min(unknown))} is not a key of this file; {_FIX}")
        address, token, ca = (values.get(key, "") for key in _KEYS[1:])
        return checked_connection(address, token, ca, _FIX)
    except ConfigError as error:
        raise ConfigError(f"{printable(path)}: {error}") from None


def checked_connection(address: str, token: str, ca: str, fix: str) -> Connection:
    addresses, token = [each.strip() for each in address.split(",")], token.strip()
    if len(addresses) > _MAX_ADDRESSES or not all(map(_is_address, addresses)):
        raise ConfigError(f"`address` must be HOST:PORT, or up to 16 with commas between; {fix}")
    if not re.fullmatch("[!-~]+", token):
        raise ConfigError(f"`token` is missing or damaged; {fix}")
    # Laid out afresh, so that it does not matter how its lines were folded or indented.
    bodies = re.findall(r"-----BEGIN\s+CERTIFICATE-----([^-]+)-----END\s+CERTIFICATE-----", ca)
    try:
        pem = "".join(ssl.DER_cert_to_PEM_cert(base64.b64decode(body)) for body in bodies)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ValueError, ssl.SSLError):
        raise ConfigError(f"`ca` must hold a PEM certificate; {fix}") from None
    return Connection(",".join(addresses), token, pem)


def _is_address(text: str) -> bool:
    parts = re.fullmatch(r"(?:\[[^\s/\]]+\]|[^\s/:]+):([0-9]{1,5})", text)
    return parts is not None and int(parts[1]) <= 65535


def _parse_map(text: str) -> dict[str, str]:
    def skip_filler(start: int) -> int:
        filler = _FILLER.match(text, start)
        return filler.end() if filler else start

    position = skip_filler(0)
    pattern = _BLOCK_ENTRY
    if text[position:].lstrip().startswith("{"):
        pattern, position = _FLOW_ENTRY, text.index("{", position) + 1
    values: dict[str, str] = {}
    while (position := skip_filler(position)) < len(text):
        line = text.count("\n", 0, position) + 1
        entry = pattern.match(text, position)
        if entry is None:
            raise ConfigError(f"line {line} is not `key: value`; {_FIX}")
        key = _unquoted(entry["key"]).lower()
        if key in values:
            raise ConfigError(f"{quoted(key)} is given twice; keep one")
        if entry["quoted"]:
            values[key] = _unquoted(entry["quoted"])
        else:
            values[key] = re.sub(rf"\A\s*[|>][-+0-9]*|{_COMMENT}", "", entry["plain"]).strip()
        position = entry.end()
    return values


def _unquoted(text: str) -> str:
    if text.startswith("'"):
        return text[1:-1].replace("''", "'")
    if not text.startswith('"'):
        return text
    # YAML's double quotes are JSON's, but for escaped line ends and spaces.
    as_json = re.sub(r"\\\n[ \t]*", "", text).replace("\\ ", " ")
    try:
        return str(json.loads(as_json, strict=False))
    except ValueError:
        raise ConfigError(f"a quoted value has an unknown escape; {_FIX}") from None
