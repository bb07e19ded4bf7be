"""Writes the API's descriptors and type stubs for `muster.api`. `make format` runs it.

Usage: generate_api.py [FOLDER]

protoc's own Python modules refuse any protobuf older than protoc. Descriptors load in all.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

HERE = Path(__file__).resolve().parent
PROTOS = ["dashboard", "files", "job_service", "nodes", "secrets", "sharing"]
# Only the coordinator reads the options that this file defines.
OPTIONS = "muster/v1/job_key.proto"
SCALARS = {
    FieldDescriptorProto.TYPE_BOOL: "bool",
    FieldDescriptorProto.TYPE_BYTES: "bytes",
    FieldDescriptorProto.TYPE_DOUBLE: "float",
    FieldDescriptorProto.TYPE_FLOAT: "float",
    FieldDescriptorProto.TYPE_STRING: "str",
}
HEADER = """\
# Generated from proto/muster/v1 by generate_api.py. Do not edit.
import typing
from collections.abc import MutableMapping, MutableSequence
from datetime import datetime, timedelta, tzinfo

_M = typing.TypeVar("_M", bound=Message)

class Message:
    DESCRIPTOR: typing.ClassVar[typing.Any]
    def __init__(self, **fields: object) -> None: ...
    @classmethod
    def FromString(cls: type[_M], data: bytes) -> _M: ...
    def SerializeToString(self) -> bytes: ...
    def HasField(self, name: str) -> bool: ...
    def CopyFrom(self: _M, other: _M) -> None: ...
    def ClearField(self, name: str) -> None: ...

class _Any(Message):
    type_url: str
    value: bytes

class _Duration(Message):
    seconds: int
    nanos: int
    def ToTimedelta(self) -> timedelta: ...

class _Timestamp(Message):
    seconds: int
    nanos: int
    def ToDatetime(self, tzinfo: tzinfo | None = None) -> datetime: ...

POOL: typing.Any
FILES: list[typing.Any]
"""


def compile_protos() -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "set")
        files = [f"muster/v1/{name}.proto" for name in PROTOS]
        command = ["protoc", "-I.", "--include_imports", "-o", str(output), *files]
        subprocess.run(command, cwd=HERE / "../../proto", check=True)
        compiled = FileDescriptorSet.FromString(output.read_bytes()).file
    kept = [file for file in compiled if file.package == "muster.v1" and file.name != OPTIONS]
    for file in (file for file in kept if OPTIONS in file.dependency):
        file.dependency.remove(OPTIONS)
        for field in (field for message in file.message_type for field in message.field):
            field.ClearField("options")
    return FileDescriptorSet(file=kept)


def names_in_use(messages: dict[str, Any]) -> set[str]:
    """The messages that the SDK's source names, and all that those hold."""
    source = "".join(path.read_text() for path in HERE.glob("src/**/*.py"))
    pending = set(re.findall(r"\bapi\.(\w+)", source))
    found: set[str] = set()
    while pending := (pending & messages.keys()) - found:
        found |= pending
        holders = [messages[name] for name in pending]
        holders += [inner for message in holders for inner in message.nested_type]
        pending = {element_type(field) for holder in holders for field in holder.field}
    return found


def element_type(field: Any) -> str:
    if field.type != FieldDescriptorProto.TYPE_MESSAGE:
        return SCALARS.get(field.type, "int")
    package, _, name = field.type_name.rpartition(".")
    return f"_{name}" if package == ".google.protobuf" else str(name)


def describe(message: Any) -> Iterator[str]:
    maps = {entry.name: entry.field for entry in message.nested_type if entry.options.map_entry}
    yield f"\nclass {message.name}(Message):" + ("" if message.field else " ...")
    for inner in message.nested_type:
        if inner.name not in maps:
            yield f"    class {inner.name}(Message): ..."
    for field in message.field:
        kind = element_type(field)
        if kind in maps:
            kind = f"MutableMapping[{', '.join(map(element_type, maps[kind]))}]"
        elif field.label == FieldDescriptorProto.LABEL_REPEATED:
            kind = f"MutableSequence[{kind}]"
        yield f"    {field.name}: {kind}"


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else HERE / "src/muster"
    descriptors = compile_protos()
    messages = {each.name: each for file in descriptors.file for each in file.message_type}
    used = names_in_use(messages)
    lines = [line for name in messages if name in used for line in describe(messages[name])]
    (folder / "api.binpb").write_bytes(descriptors.SerializeToString())
    (folder / "api.pyi").write_text(HEADER + "\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
