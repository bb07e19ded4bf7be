"""What the agent adds to a job's Python, once that imports torch or a framework."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from .training._events import warn


@contextlib.contextmanager
def optional(what: str) -> Iterator[None]:
    """Libraries change. Where one no longer fits the hook, the script runs on without that part."""
    try:
        yield
    except Exception as error:
        warn(f"Muster's Python hook could not {what}: {type(error).__name__}: {error}")


@contextlib.contextmanager
def changed(owner: Any, **values: Any) -> Iterator[None]:
    """Gives one object other attributes for a while."""
    before = {name: vars(owner)[name] for name in values if name in vars(owner)}
    vars(owner).update(values)
    try:
        yield
    finally:
        for name in values:
            del vars(owner)[name]
        vars(owner).update(before)


def apply(patch: str, module: ModuleType) -> None:
    """`patch` is "file.function" in this package."""
    file, function = patch.split(".")
    with optional(f"adapt {module.__name__}"):
        getattr(importlib.import_module(f"{__name__}.{file}"), function)(module)
