"""The trainer's options as C++, for generate.py. They are committed, so that it needs no protoc."""

import json
import subprocess
import textwrap

import job_keys
from job_keys import Key

TYPES = {
    "BOOL": "bool",
    "INT64": "int64_t",
    "DOUBLE": "double",
    "STRING": "std::string",
    "WORDS": "std::vector<std::string>",
    "STEPS_OR_DURATION": "CheckpointInterval",
}
HEADER = """\
// {notice}
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/training/checkpoint_interval.h"

namespace muster {{

{enums}

// See TrainerOptions, in options.h.
struct DeclaredOptions {{
{members}
}};

}}  // namespace muster
"""


def camel_case(name: str) -> str:
    return name.title().replace("_", "")


def enum_name(option: Key) -> str:
    return str(option.rules.get("enumName", camel_case(option.name)))


def enum(option: Key) -> str:
    name = enum_name(option)
    constants = ", ".join(f"k{camel_case(choice)}" for choice in option.choices)
    words = ", ".join(map(json.dumps, option.choices))
    return (
        f"enum class {name} {{{constants}}};\n"
        f"constexpr std::array<std::string_view, {len(option.choices)}> "
        f"OptionWords({name} /*choice*/) {{ return {{{words}}}; }}"
    )


def member(option: Key) -> str:
    is_number = option.format in ("INT64", "DOUBLE")
    if option.format not in TYPES or option.is_list or (is_number and not option.range):
        raise SystemExit(
            f"error: {job_keys.SOURCE}: the trainer's {option.name} must be a string, a bool, "
            "or an int64 or double with a `range`"
        )
    kind = enum_name(option) if option.choices else TYPES[option.format]
    value = option.rules.get("tinyDefault", option.rules.get("defaultValue"))
    if value is None:
        value = "{}"
        kind = kind if kind.startswith("std::") else f"std::optional<{kind}>"
    elif option.choices:
        value = f"{kind}::k{camel_case(value)}"
    elif option.format == "STEPS_OR_DURATION":
        value = f"{{.seconds = {job_keys.seconds(value)}}}"
    elif option.format in ("STRING", "WORDS"):
        value = json.dumps(value if option.format == "STRING" else value.split(","))
        value = value if option.format == "STRING" else f"{{{value[1:-1]}}}"
    return f"{kind} {option.name} = {value};"


def render_header(options: list[Key]) -> str:
    text = HEADER.format(
        notice=job_keys.NOTICE,
        enums="\n\n".join(enum(option) for option in options if option.choices),
        members="\n".join(map(member, options)),
    )
    command = ["clang-format", "--assume-filename=declared_options.h"]
    return subprocess.check_output(command, input=text, text=True, cwd=job_keys.ROOT)


def render_table(options: list[Key]) -> str:
    """The rows of kOptions, in options.cc."""
    rows = [f"// {job_keys.NOTICE}"]
    for option in options:
        takes = f" Takes {option.takes}." if option.takes != "a text" else ""
        default = f" Default: {option.default}." if option.default else ""
        help_text = textwrap.fill((option.help + takes + default).replace("`", ""), 72)
        pretrained = option.rules["defaultValue"] if "tinyDefault" in option.rules else ""
        texts = ", ".join(map(json.dumps, [*(option.range or ["", ""]), pretrained, help_text]))
        rows.append(f'{{"{option.name}", SetMember<&TrainerOptions::{option.name}>, {texts}}},')
    return "\n".join(rows) + "\n"
