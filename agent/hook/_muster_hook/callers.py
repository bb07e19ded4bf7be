"""Tells the job's own code from the libraries that it uses."""

from __future__ import annotations

import os
import sys
from types import FrameType

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_standard(file: str) -> bool:
    return file.startswith(("<frozen ", _STANDARD_LIBRARY)) and "-packages" + os.sep not in file


def is_own_code(module: str, file: str) -> bool:
    """Whatever is not installed, and the package that `python -m` runs."""
    if package_of(module) == "_muster_hook" or is_standard(file):
        return False
    main = getattr(sys.modules.get("__main__"), "__spec__", None)
    is_main = main is not None and package_of(main.name) == package_of(module)
    return is_main or "-packages" + os.sep not in file


def is_own_frame(frame: FrameType) -> bool:
    return is_own_code(frame.f_globals.get("__name__", ""), frame.f_code.co_filename)
