"""Writes every file that is both generated and committed. `make format` and `make lint` run it."""

import argparse
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path

import job_keys
import job_schema
import trainer_options
from job_keys import ROOT, Key

JOB_PAGE = "docs/reference/job-file.md"
JOB_PAGE_MARK = f"<!-- From here on, `make format` writes this page from {job_keys.SOURCE}. -->\n"
ONLY_FOR = {
    "JOB_KIND_GPU": " It is only for GPU jobs.",
    "JOB_KIND_COMMAND": " It is not for the built-in trainer.",
}


def job_tables(keys: list[Key], prefix: str = "") -> Iterator[str]:
    for key in keys:
        if key.section:
            heading, *paragraphs = key.section
            yield f"\n## {heading}\n"
            yield from (textwrap.fill(paragraph, 100) + "\n" for paragraph in paragraphs)
            yield "| key | meaning | takes | default |\n|---|---|---|---|"
        meaning = key.help + ONLY_FOR.get(key.rules.get("onlyFor", ""), "")
        yield f"| `{prefix}{key.name}` | {meaning} | {key.takes} | {key.default} |"
    for key in sorted(keys, key=lambda key: key.name):
        yield from job_tables(key.keys, f"{prefix}{key.name}.")


def job_page(keys: list[Key]) -> str:
    """The page's own introduction, and then a table for each section of the keys."""
    introduction = (ROOT / JOB_PAGE).read_text().partition(JOB_PAGE_MARK)[0]
    return introduction + JOB_PAGE_MARK + "\n".join(job_tables(keys)) + "\n"


def generated_files(muster: str | None) -> Iterator[tuple[str, bytes]]:
    keys = job_keys.load()
    options = job_keys.trainer_options(keys)
    yield "cli/job.schema.json", job_schema.render(keys).encode()
    yield JOB_PAGE, job_page(keys).encode()
    yield "common/training/declared_options.h", trainer_options.render_header(options).encode()
    yield "common/training/option_table.inc", trainer_options.render_table(options).encode()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, ROOT / "sdk/python/generate_api.py", folder], check=True)
        for file in sorted(Path(folder).iterdir()):
            yield f"sdk/python/src/muster/{file.name}", file.read_bytes()
    if muster:
        yield "docs/reference/commands.md", subprocess.check_output([muster, "reference"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if one is stale")
    parser.add_argument("--muster", help="the built program, for the page about its commands")
    arguments = parser.parse_args()
    status = 0
    for name, content in generated_files(arguments.muster):
        path = ROOT / name
        # A file that is left alone causes no rebuild.
        if path.exists() and path.read_bytes() == content:
            continue
        if arguments.check:
            print(f"error: {name} is stale; `make format` writes it anew", file=sys.stderr)
            status = 1
        else:
            path.write_bytes(content)
    return status


if __name__ == "__main__":
    sys.exit(main())
