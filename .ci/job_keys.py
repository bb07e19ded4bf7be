"""The keys of a job file, as proto/muster/v1/job.proto declares them, for generate.py."""

import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SOURCE = "proto/muster/v1/job.proto"
NOTICE = f"`make format` writes this from {SOURCE}. Do not edit."

Json = dict[str, Any]


def ref(name: str) -> Json:
    return {"$ref": f"#/$defs/{name}"}


def count(most: int, least: int = 1) -> Json:
    return {"type": "integer", "minimum": least, "maximum": most}


def array(items: Json, **limits: Any) -> Json:
    return {"type": "array", "items": items, **limits}


def matching(pattern: str) -> Json:
    return {"type": "string", "pattern": f"^({pattern})$"}


def block(properties: Json, **rules: Any) -> Json:
    return {"type": "object", "additionalProperties": False, "properties": properties, **rules}


SLURM_TIME = "[0-9]+:[0-9]+:[0-9]+|[0-9]+-[0-9]+(:[0-9]+){0,2}"
DURATION = f"([0-9.]+ ?(ms|s|min|m|h|d) ?)+|{SLURM_TIME}"
VARIABLE = "[A-Za-z_][A-Za-z0-9_]{0,255}"
PRECISION = "".join(
    f"[{letter}{letter.upper()}]" if letter.isalpha() else letter
    for letter in r"(bf16|fp16|fp32|(torch\.)?(bfloat16|float16|float32|float|half))"
)
URL = {"pattern": "^[A-Za-z0-9+-]{1,32}://"}
BUCKET_URL = matching("s3://[^/]+(/.*)?")
DEFINITIONS = {
    "scalar": {"type": ["string", "number", "boolean"]},
    "duration": matching(f"[0-9.]+|{DURATION}"),
    "precision": {"anyOf": [{"enum": ["bf16", "fp16", "fp32"]}, matching(PRECISION)]},
    "bounds": {
        "type": ["string", "number", "array"],
        "minLength": 1,
        "minItems": 1,
        "items": {"type": ["string", "number"]},
    },
    "path": {"type": "string", "minLength": 1, "not": URL},
    "inner_path": {**ref("path"), "not": {"pattern": r"^(/|\.\.(/|$))"}},
    "values": array(ref("scalar"), minItems=1, maxItems=1000),
}

# For each KeyFormat, and for each type that needs none: what the manual calls one value, and the
# schema of one value. That of a map is the schema of its keys, unless it has a `type` of object.
FORMATS: dict[str, tuple[str, Json]] = {
    "BOOL": ("`true` or `false`", {"type": "boolean"}),
    "INT32": ("a whole number", {"type": "integer"}),
    "INT64": ("a whole number", {"type": "integer"}),
    # YAML 1.1 reads 2e-4 as text.
    "DOUBLE": ("a number", {**matching("[0-9.]+[eE][-+]?[0-9]+"), "type": ["number", "string"]}),
    "STRING": ("a text", {"type": "string", "minLength": 1}),
    "DURATION": ("a duration", ref("duration")),
    "SIZE": (
        "a size",
        {"anyOf": [matching("[0-9.]+ ?([bB]|[kKmMgGtTpP][iI]?[bB]?)"), {"const": 0}]},
    ),
    "DURATION_OR_NEVER": (
        "`never`, or a duration",
        {"anyOf": [ref("duration"), {"const": "never"}]},
    ),
    "STEPS_OR_DURATION": (
        "1 to 1000000000 steps, or a duration from 1s to 168h",
        {**count(10**9), **matching(f"[0-9]+|{DURATION}"), "type": ["integer", "string"]},
    ),
    "NAME": (
        "a name",
        {**matching("[A-Za-z0-9][A-Za-z0-9._-]{0,127}"), "type": ["string", "number"]},
    ),
    "WORDS": ("a list of names", {"type": ["string", "array"], "items": {"type": "string"}}),
    "VARIABLE": ("a variable", matching(VARIABLE)),
    "LABELS": ("a label", matching("[A-Za-z0-9][A-Za-z0-9._/-]{0,127}")),
    "SCRIPT": (
        "a script, or a list of its lines",
        {"type": ["string", "array"], "items": ref("scalar")},
    ),
    "COMMAND": (
        "a script, or a list of arguments",
        {"anyOf": [{"type": ["string", "boolean"]}, array(ref("scalar"), minItems=1)]},
    ),
    "PRECISION": (
        "a precision",
        {"anyOf": [ref("precision"), {"const": "auto"}, matching(f"([, ]*{PRECISION}\\b)+")]},
    ),
    "GPU_COUNT": (
        "`all`, a range such as `4-16` or `{min: 4, max: 16}`, or a number",
        {"anyOf": [{"const": "all"}, matching("[1-9][0-9]*-[1-9][0-9]*")]},
    ),
    "GPU_MODEL": ("a pattern", ref("scalar")),
    "ARCHITECTURES": (
        "bounds for `nvidia` and `amd`",
        block(
            {
                "nvidia": {"description": 'Such as ">=8.0".', **ref("bounds")},
                "amd": {"description": 'Such as ">=gfx90a", or [gfx90a, gfx942].', **ref("bounds")},
            }
        ),
    ),
    "VERSION_BOUNDS": ("a version or bounds", ref("bounds")),
    "PACKAGE": ("a requirement", ref("scalar")),
    "PYTHON": ("a name or a path", {"type": "string"}),
    "IMAGE": ("an image's name or the absolute path of a .sif file", matching("[^-. ][^ ]*")),
    "ABSOLUTE_PATH": ("an absolute path", matching("/.*")),
    "RELATIVE_PATH": ("a relative path", {**ref("inner_path"), "pattern": "^[^*]*$"}),
    "CHECKPOINT_DIR": (
        "a relative path, or an absolute one of up to 1024 bytes",
        {"anyOf": [ref("inner_path"), matching("/+[^/].*")]},
    ),
    "WORKDIR": ("a path", {"type": "string", "not": URL}),
    "INPUT": ("a path or a bucket URL", {"anyOf": [ref("path"), BUCKET_URL]}),
    "BUCKET_URL": ("a bucket URL", BUCKET_URL),
    "SWEEP": (
        "up to 16 settings, each a list of values of up to 1024 bytes; `max_running` up to 1000",
        block(
            {
                "max_running": {"description": "How many jobs may run at once.", **count(1000)},
                "precision": {
                    "description": "One job in each of these.",
                    **array(ref("precision"), minItems=1),
                },
            },
            minProperties=1,
            maxProperties=17,
        ),
    ),
}


@dataclass
class Key:
    name: str
    help: str
    section: list[str]  # If it starts one: the heading, and any paragraphs.
    rules: Json  # Its JobKey, with the fields' names in camelCase.
    format: str  # A key of FORMATS, or BLOCK.
    is_list: bool = False
    is_map: bool = False
    keys: list["Key"] = field(default_factory=list)  # Of a block.

    @property
    def choices(self) -> list[str]:
        return str(self.rules.get("choices", "")).split()

    @property
    def range(self) -> list[str]:
        """Its two ends as they are written, or nothing."""
        return str(self.rules["range"]).split(" to ") if "range" in self.rules else []

    @property
    def default(self) -> str:
        """In words, with Markdown's backticks; empty if it has none."""
        value = f"`{self.rules['defaultValue']}`" if "defaultValue" in self.rules else ""
        tiny = f"; for `tiny`, `{self.rules['tinyDefault']}`" if "tinyDefault" in self.rules else ""
        return str(self.rules.get("defaultText", value)) + tiny

    @property
    def takes(self) -> str:
        """What it may hold, in words."""
        if self.format == "BLOCK":
            return "a block, see below"
        words = FORMATS[self.format][0]
        if self.choices:
            *others, last = (f"`{choice}`" for choice in self.choices)
            start, joint = ("a list from ", "and") if self.is_list else ("", "or")
            words = f"{start}{', '.join(others)} {joint} {last}"
        elif "maxItems" in self.rules:
            words = f"up to {self.rules['maxItems']} {words.partition(' ')[2]}s"
        elif (self.is_list or self.is_map) and words.startswith(("a ", "an ")):
            words = f"a {'map' if self.is_map else 'list'} of {words.partition(' ')[2]}s"
        if self.range:
            words += f" from {self.rules['range']}"
        if "maxBytes" in self.rules:
            each = ", each" if self.is_list or self.is_map else ","
            words += f"{each} of up to {self.rules['maxBytes']} bytes"
        return words


def seconds(duration: str) -> int:
    return int(duration[:-1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[duration[-1]]


def paragraphs(comment: str) -> list[str]:
    return [" ".join(part.split()) for part in comment.split("\n\n")]


def keys_of(file: Json, message_name: str) -> list[Key]:
    comments = {tuple(place.get("path", ())): place for place in file["sourceCodeInfo"]["location"]}
    index = [message["name"] for message in file["messageType"]].index(message_name)
    keys = []
    for number, declared in enumerate(file["messageType"][index]["field"]):
        rules = declared.get("options", {}).get("[muster.v1.job_key]")
        if rules is None:
            continue
        comment = comments[4, index, 2, number]  # Its place among descriptor.proto's field numbers.
        headings = comment.get("leadingDetachedComments", [])
        if number == 0 and "trailingComments" in comments[4, index]:
            headings = [comments[4, index]["trailingComments"]]  # It follows the message's brace.
        type_name = declared.get("typeName", "").rpartition(".")[2]
        is_repeated = declared["label"] == "LABEL_REPEATED"
        is_map = is_repeated and type_name.endswith("Entry")
        by_type = (
            "STRING" if is_map else type_name.upper() or declared["type"].removeprefix("TYPE_")
        )
        key = Key(
            name=rules.get("name", declared["name"]),
            help=paragraphs(comment.get("leadingComments", ""))[0],
            section=[part for heading in headings for part in paragraphs(heading)],
            rules=rules,
            format=rules.get("format", by_type).removeprefix("KEY_FORMAT_"),
            is_list=is_repeated and not is_map,
            is_map=is_map,
        )
        is_plain = "format" not in rules
        if is_plain and declared["type"] == "TYPE_MESSAGE" and not is_repeated:
            if key.format != "DURATION":
                key.format, key.keys = "BLOCK", keys_of(file, type_name)
        elif key.format not in FORMATS or (is_plain and is_repeated and key.format != "STRING"):
            raise SystemExit(
                f"error: {SOURCE}: a job file cannot hold the type of {declared['name']}; "
                "give it a `format`, with a row in FORMATS in .ci/job_keys.py"
            )
        keys.append(key)
    return keys


def load() -> list[Key]:
    """The keys at the top of a job file."""
    command = ["buf", "build", "proto", "--path", SOURCE, "--output", "-#format=json"]
    files = json.loads(subprocess.check_output(command, cwd=ROOT))["file"]
    return keys_of(next(file for file in files if f"proto/{file['name']}" == SOURCE), "JobSpec")


def trainer_options(keys: list[Key]) -> list[Key]:
    return next(key.keys for key in keys if key.name == "trainer")
