"""Tells the script's classes from those of libraries."""

import functools
import sys

from .. import callers


@functools.lru_cache(maxsize=None)  # noqa: UP033 - functools.cache needs Python 3.9
def _is_own_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or bool(file and callers.is_own_code(name, file))


def is_own_class(kind: type) -> bool:
    return _is_own_module(kind.__module__)
