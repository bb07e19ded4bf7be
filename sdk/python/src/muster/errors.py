"""What the client raises."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._text import printable_lines

if TYPE_CHECKING:
    from pathlib import Path

    from . import api


class MusterError(Exception):
    """The base of all. `reason` is the coordinator's, such as "JOB_NOT_FOUND", or else empty."""

    reason = ""

    def __str__(self) -> str:
        # It may quote a job, and a traceback shows it on a terminal.
        return printable_lines(super().__str__())


class InvalidRequest(MusterError, ValueError):
    """An argument is malformed, or past its limit."""


class InvalidJob(InvalidRequest):
    """The job is wrong, or the files that it names are."""


class ConfigError(InvalidRequest):
    """The config file, or an argument of `Client`, is wrong."""


class NoCapableNode(MusterError):
    """No known node could ever run the job."""

    explanation: api.Explanation


class NotFound(MusterError, LookupError):
    """There is no such thing."""


class JobNotFound(NotFound):
    """No job or sweep has this id or name."""


class SecretNotFound(NotFound):
    """The user has no secret of this name."""


class Conflict(MusterError):
    """The request id was used before, for a different job."""


class NotAllowed(MusterError):
    """The coordinator does not know the token, or its role may not do this."""


class Unreachable(MusterError):
    """No cluster is configured, or its coordinator did not answer in time."""


class DiskFull(MusterError):
    """The coordinator's disk is full. It takes work again by itself once there is room."""


class FileError(MusterError):
    """A file on this machine cannot be read or written."""


class IncompleteFetch(FileError):
    """A fetch brought all that it could, but local files were in the way, or nodes have more."""

    folder: Path
    conflicts: list[Path]
    nodes_with_unstored_files: list[str]


class DamagedFile(MusterError):
    """Content is missing or does not match its digest, or a path leads out of its folder."""


class WaitTimeout(MusterError, TimeoutError):
    """The job had not ended when the time was up. It goes on."""


class JobFailed(MusterError):
    """The job failed or was stopped, and the caller asked for a check."""

    status: api.Job


if not TYPE_CHECKING:  # A checker exports the classes without it, and could not read it.
    __all__ = [name for name, value in globals().copy().items() if isinstance(value, type)]
