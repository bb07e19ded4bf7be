"""Spares a rank that is ready before rank 0 the half second or more that torch then sleeps."""

from __future__ import annotations

import functools
import os
import socket
import time
from typing import Any

_LONGEST_WAIT = 10  # Seconds. After that, torch's own pauses hardly matter.
_SHORTEST_PAUSE = 0.002


def _await_listener(host: str, port: int) -> None:
    start = time.monotonic()
    while (waited := time.monotonic() - start) < _LONGEST_WAIT:
        try:
            socket.create_connection((host, port), timeout=1).close()
            return
        except ConnectionRefusedError:
            time.sleep(max(_SHORTEST_PAUSE, waited / 20))
        except OSError:
            return  # It is for torch to say what is wrong.


def patch(module: Any) -> None:
    create = getattr(module, "_create_c10d_store", None)
    if create is None:
        return

    @functools.wraps(create)
    def _create_c10d_store(hostname: str, port: int, rank: int, *args: Any, **kwargs: Any) -> Any:
        if rank != 0 and str(port) == os.environ.get("MASTER_PORT"):
            _await_listener(hostname, port)
        return create(hostname, port, rank, *args, **kwargs)

    module._create_c10d_store = _create_c10d_store
