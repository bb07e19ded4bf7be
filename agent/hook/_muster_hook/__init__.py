"""What the agent adds to a job's Python, once that imports torch or a framework."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from types import ModuleType

from .training._events import warn


@contextlib.contextmanager
def optional(what: str) -> Iterator[None]:
    """Libraries change. Where one no longer fits the hook, the script runs on without that part."""
    try:
        yield
    except Exception as error:
        warn(f"Muster's Python hook could not {what}: {type(error).__name__}: {error}")


def apply(patch: str, module: ModuleType) -> None:
    """`patch` is "file.function" in this package."""
    file, function = patch.split(".")
    with optional(f"adapt {module.__name__}"):
        getattr(importlib.import_module(f"{__name__}.{file}"), function)(module)
