"""Ends a rank that has lost a peer without taking its interpreter apart.

With transformers loaded that takes about a second, for which the next attempt would wait.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import os
import sys
from typing import Any

# What every kind of file derives from. `io.IOBase` is abstract, and slow to test for.
_FILE: Any = io.IOBase.__base__


class _Exit:
    """`atexit` lets go of its handlers' arguments only when all handlers have run."""

    def __init__(self, error: BaseException) -> None:
        self._error, self._process = id(error), os.getpid()

    def __del__(self) -> None:
        # The script may have caught the error, and chosen another exit code.
        if os.getpid() != self._process or id(getattr(sys, "last_value", None)) != self._error:
            gc.unfreeze()
            return
        files = [each for each in gc.get_objects() if issubclass(type(each), _FILE)]
        # One that wraps another, as a gzip file does, must be closed first.
        wrappers = [each for each in files if type(each).__module__ != "_io"]
        for file, action in [
            *((each, "flush") for each in [*files, sys.stdout, sys.stderr]),
            *((each, "close") for each in wrappers),
            *((each, "flush") for each in files),
        ]:
            with contextlib.suppress(Exception):
                getattr(file, action)()
        os._exit(1)


def if_uncaught(error: BaseException) -> None:
    # After a warm start, the search for files need not cover the imports' objects.
    atexit.unregister(gc.unfreeze)
    atexit.register(bool, _Exit(error))
