"""Starts a job's next attempt from a Python that has already imported what this one did.

A rank notes its imports (record.py). Its standby runs the same command, stops before the script,
and repeats those imports (replay.py). For the next attempt it forks (server.py), and the fork lets
Python go on to the script. There the modules stay hidden until the script imports them (reveal.py).

preload/python.cc calls start(). Like the hook, this keeps to Python 3.8 and the standard library.
"""

import os
import sys


def start(record: int) -> None:
    """Leaves no module behind, so that the script imports all that it uses by itself."""
    at_start = {name for name in sys.modules if name != __name__}

    def forget_own_imports() -> None:
        for name in sys.modules.keys() - at_start:
            del sys.modules[name]

    from .record import Recorder

    if "MUSTER_IS_STANDBY" in os.environ:
        from .server import serve

        forget_own_imports()
        record = serve()
    else:
        forget_own_imports()
    if record >= 0:
        sys.meta_path.insert(0, Recorder(record))
