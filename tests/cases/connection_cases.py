"""What editors, libraries and accidents make of a connection file, as functions of its text."""

import json

import yaml


def dumped(**options):
    return lambda text: yaml.safe_dump(yaml.safe_load(text), **options)


SAVED = {
    "as written": lambda text: text,
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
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

# With what every client's refusal must say, as a regular expression.
DAMAGED = [
    (lambda text: "", "`address` must be HOST:PORT"),
    (lambda text: text.replace("address: ", "address: https://"), "must be HOST:PORT"),
    (lambda text: text.replace("token: ", "token: a b"), "`token` is missing or damaged"),
    (lambda text: text[:-100], "`ca` must hold a PEM certificate"),
    (lambda text: text[:-200] + text[-136:], "`ca` must hold a PEM certificate"),
    (lambda text: text.replace("version: 1", "version: 2\nnew: x"), "from a newer Muster"),
    (lambda text: text + "adress: x\n", "adress.* key|key.*adress"),
    (lambda text: text + "token: x\n", "token. is given twice"),
    (lambda text: "\n\nnonsense\n" + text, "line [35]"),
    (lambda text: text + "#" * 300_000, "limit of 256 KiB"),
]
