"""Muster's Python SDK: a client for a cluster, and one-liners for use inside a job."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from .errors import (
    ConfigError,
    Conflict,
    DamagedFile,
    DiskFull,
    FileError,
    IncompleteFetch,
    InvalidJob,
    InvalidRequest,
    JobFailed,
    JobNotFound,
    MusterError,
    NoCapableNode,
    NotAllowed,
    NotFound,
    SecretNotFound,
    Unreachable,
    WaitTimeout,
)
from .training import (
    announce_checkpoint,
    checkpoint_dir,
    dtype,
    precision,
    report,
    resume_from,
    should_stop,
)

__version__ = "0.2.0"

if TYPE_CHECKING:
    from . import api as api
    from .client import Client as Client
    from .jobs import Job as Job
    from .jobs import Sweep as Sweep
else:
    # A training script should not pay for gRPC, whose threads also upset forked data loaders.
    def __getattr__(name: str) -> object:
        if name == "api":
            return importlib.import_module(".api", __name__)
        modules = {"Client": ".client", "Job": ".jobs", "Sweep": ".jobs"}
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(modules[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Client",
    "ConfigError",
    "Conflict",
    "DamagedFile",
    "DiskFull",
    "FileError",
    "IncompleteFetch",
    "InvalidJob",
    "InvalidRequest",
    "Job",
    "JobFailed",
    "JobNotFound",
    "MusterError",
    "NoCapableNode",
    "NotAllowed",
    "NotFound",
    "SecretNotFound",
    "Sweep",
    "Unreachable",
    "WaitTimeout",
    "announce_checkpoint",
    "api",
    "checkpoint_dir",
    "dtype",
    "precision",
    "report",
    "resume_from",
    "should_stop",
]
