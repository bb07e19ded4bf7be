"""The job file's JSON Schema, for generate.py."""

import json
from typing import Any

import job_keys
from job_keys import Json, Key, array, block, count, matching, ref


def value_schema(key: Key) -> Json:
    """Of the key's value, or of one item of its list."""
    schema = job_keys.FORMATS[key.format][1]
    if key.choices and key.format == "STRING":
        # YAML 1.1 reads words such as `off` as booleans.
        spellings = key.rules.get("spellings", "")
        schema = {
            "enum": [*key.choices, *(b for b in (True, False) if f"{b}=".lower() in spellings)]
        }
        if key.is_list:
            word = f"({'|'.join(key.choices)})"
            schema = {"anyOf": [schema, matching(f"{word}([, ]+{word})+")]}
    if key.format.startswith("DURATION"):
        limits = dict(zip(("minimum", "maximum"), map(job_keys.seconds, key.range), strict=False))
        return {"anyOf": [{"type": "number", **limits}, *schema.get("anyOf", [schema])]}
    if not key.range or key.format == "SIZE":
        return schema
    least, most = map(json.loads, key.range)
    if key.format == "GPU_COUNT":
        ends = block({"min": count(most), "max": count(most)}, required=["min", "max"])
        return {"anyOf": [count(most, least), *schema["anyOf"], ends]}
    return {**schema, "minimum": least, "maximum": most}


def key_schema(key: Key) -> Json:
    if key.format == "BLOCK":
        return block_schema(key.keys)
    schema = value_schema(key)
    length = {"maxLength": key.rules["maxBytes"]} if "maxBytes" in key.rules else {}
    most = key.rules.get("maxItems")
    if key.is_list:
        limits = {"maxItems": most} if most else {}
        if key.choices:
            limits |= {"minItems": 1, "uniqueItems": True}
        return {"anyOf": [schema, array(schema, **limits)]}
    if not key.is_map or schema.get("type") == "object":
        return {**schema, **length}
    values = {"type": ["string", "number", "boolean", "null"], **length}
    entries = {"type": "object", "propertyNames": schema, "additionalProperties": values}
    return {**entries, "maxProperties": most} if most else entries


def block_schema(keys: list[Key]) -> Json:
    properties = {}
    for key in keys:
        default = f" Default: {key.default}." if key.default else ""
        properties[key.name] = {"description": key.help + default, **key_schema(key)}
    return block(properties)


def layout(value: Any, indent: str = "") -> str:
    """JSON with a line for each key's description and each of its rules."""
    flat = json.dumps(value)
    if not isinstance(value, dict) or len(indent + flat) <= 80:
        return flat
    inner = indent + "  "
    lines = (f"{inner}{json.dumps(name)}: {layout(item, inner)}" for name, item in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def render(keys: list[Key]) -> str:
    schema = block_schema(keys)
    # The rules across keys that a schema can state. The rest are left to `muster plan`.
    schema["anyOf"] = [{"required": ["command"]}, {"required": ["trainer"]}]
    for_commands = [key.name for key in keys if key.rules.get("onlyFor") == "JOB_KIND_COMMAND"]
    schema["not"] = {"anyOf": [{"required": [n, "trainer"]} for n in ("command", *for_commands)]}
    schema["properties"]["command"]["minLength"] = 1
    schema["properties"]["trainer"] |= {
        "required": ["data"],
        "not": {"required": ["epochs", "steps"]},
    }
    options = "|".join(key.name for key in job_keys.trainer_options(keys) if key.name != "data")
    schema["properties"]["sweep"]["patternProperties"] = {
        f"^(?!max_running$){job_keys.VARIABLE}$": ref("values"),
        rf"^trainer\.({options})$": ref("values"),
    }
    header = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$comment": job_keys.NOTICE,
        "title": "Muster job file",
        "patternProperties": {"^x-": {"description": "Passed over: a place for YAML anchors."}},
    }
    return layout({**header, **schema, "$defs": job_keys.DEFINITIONS}) + "\n"
