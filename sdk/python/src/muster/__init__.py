"""Muster's Python SDK: a client for a cluster, and one-liners for use inside a job."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from . import errors, training
from .errors import *  # noqa: F403
from .training import *  # noqa: F403

__version__ = "0.2.0"

if TYPE_CHECKING:
    from . import api as api
    from .client import Client as Client
    from .jobs import Job as Job
    from .jobs import Sweep as Sweep
else:
    # A training script should not pay for gRPC, whose threads also upset forked data loaders.
    _LAZY = {"api": ".api", "Client": ".client", "Job": ".jobs", "Sweep": ".jobs"}
    __all__ = [*_LAZY, *errors.__all__, *training.__all__]

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(_LAZY[name], __name__)
        return module if name == "api" else getattr(module, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
