"""Checks a trainer's model and data before the job is queued.

muster-preflight does that where it is on the PATH. Without it only the model's config is read, for
the coordinator to judge, and the node checks the rest.
"""

from __future__ import annotations

import json
import os
import posixpath
import re
import shutil
import string
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from . import api
from ._link import log
from ._text import decode, printable, quoted
from .errors import InvalidJob, MusterError

_MOST_CONFIG_BYTES = 1 << 20
_HUB_SECONDS = 10
_HUB_NAME = re.compile(r"[\w-][\w.-]*(/[\w-][\w.-]*)?")


class _HubRefusal(InvalidJob):
    """The hub might show the model to a token."""


def url_in_inputs(spec: api.JobSpec, path: str) -> str | None:
    """Where a path in the workdir comes from, if it lies in an input from a bucket."""
    plain = posixpath.normpath(path)
    for given in spec.inputs:
        if given.url and f"{plain}/".startswith(f"{given.path}/"):
            return given.url.removesuffix("/") + plain[len(given.path) :]
    return None


def check_trainer_job(spec: api.JobSpec, data: Path | None) -> None:
    """Enters the findings in the spec. `data` is the file on this machine, if it has it."""
    if any(axis.name in ("trainer.model", "trainer.revision") for axis in spec.sweep.axes):
        return
    given = spec.trainer.ListFields()  # type: ignore[attr-defined]
    options = {field.name: value for field, value in given}
    if data:
        options["data"] = data
    for name in ("data", "model"):
        if url := url_in_inputs(spec, getattr(spec.trainer, name)):
            options[name] = url
    model = str(options.get("model", ""))
    env = _hub_environment(spec)
    try:
        if (program := shutil.which("muster-preflight")) and not spec.HasField("sweep"):
            _run(program, options, env, spec.trainer_findings)
        elif spec.trainer.model.startswith("/") and os.path.isdir(spec.trainer.model):
            spec.trainer_findings.model_config = _read_config(Path(spec.trainer.model))
        elif model != "tiny" and _HUB_NAME.fullmatch(model):
            _fetch_config(spec.trainer, env, spec.trainer_findings)
    except _HubRefusal as refusal:
        if "HF_TOKEN" not in spec.secrets or "HF_TOKEN" in env:
            raise InvalidJob(str(refusal)) from None
        log.warning("this machine lacks the job's HF_TOKEN, so the node will check the model")


def _hub_environment(spec: api.JobSpec) -> dict[str, str]:
    """With the token that the ranks will have, as nearly as this machine can tell."""
    hold_anywhere = ("HF_ENDPOINT", "HF_HUB_OFFLINE", "HF_TOKEN")
    env = dict(os.environ)
    for name in hold_anywhere:
        if name in spec.env:
            env[name] = string.Template(spec.env[name]).safe_substitute(os.environ)
    if "HF_TOKEN" not in spec.secrets and "HF_TOKEN" not in spec.env:
        env.pop("HF_TOKEN", None)
        env["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"
    return env


def _run(
    program: str, options: dict[str, object], env: dict[str, str], findings: api.TrainerFindings
) -> None:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    result = subprocess.run([program, *flags], env=env, capture_output=True, check=False)
    if result.returncode != 0:
        why = decode(result.stderr).strip().removeprefix("error: ")
        if result.returncode != 2:
            raise MusterError(f"{program} failed: {why}")
        needs_token = json.loads(result.stdout or "{}").get("needs_token")
        raise _HubRefusal(why) if needs_token else InvalidJob(why)
    found = json.loads(result.stdout)
    for note in found["notes"]:
        log.warning(note)
    for name in ("model_config", "repository", "steps", "steps_estimated"):
        setattr(findings, name, found[name])


def _read_config(folder: Path) -> str:
    try:
        with (folder / "config.json").open("rb") as file:
            return decode(file.read(_MOST_CONFIG_BYTES))
    except OSError as error:
        raise InvalidJob(
            f"cannot read config.json in {printable(folder)}: {error.strerror}; "
            "name the folder that holds the model"
        ) from None


def _fetch_config(
    trainer: api.TrainerSpec, env: dict[str, str], findings: api.TrainerFindings
) -> None:
    endpoint = env.get("HF_ENDPOINT") or "https://huggingface.co"
    revision = urllib.parse.quote(trainer.revision or "main", safe="")
    try:
        if env.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "on", "yes"):
            raise OSError("HF_HUB_OFFLINE is set")
        if not endpoint.startswith(("https://", "http://")):
            raise OSError("HF_ENDPOINT is not a web address")
        url = f"{endpoint.rstrip('/')}/{urllib.parse.quote(trainer.model)}/resolve/{revision}"
        request = urllib.request.Request(f"{url}/config.json")
        if token := env.get("HF_TOKEN", "").strip():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        with urllib.request.build_opener(_SameHostKeepsToken).open(
            request, timeout=_HUB_SECONDS
        ) as response:
            findings.model_config = decode(response.read(_MOST_CONFIG_BYTES))
    except OSError as error:
        if isinstance(error, urllib.error.HTTPError) and error.code in (401, 403, 404):
            raise _HubRefusal(
                f"the hub does not show {quoted(trainer.model)} (HTTP {error.code}); check its "
                "name and revision, or give the job an HF_TOKEN that may read it"
            ) from None
        log.warning(f"the hub cannot be reached, so the node will check the model ({error})")


class _SameHostKeepsToken(urllib.request.HTTPRedirectHandler):
    def redirect_request(  # type: ignore[no-untyped-def]
        self, req: urllib.request.Request, *rest
    ) -> urllib.request.Request | None:
        following = super().redirect_request(req, *rest)
        token = req.get_header("Authorization")
        if following and token and (following.type, following.host) == (req.type, req.host):
            following.add_unredirected_header("Authorization", token)
        return following
