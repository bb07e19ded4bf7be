"""Lets a program import a client that protoc has generated from proto/muster/v1.

Such a client is a folder muster/v1/, which this package would hide wherever it lay on sys.path.
The SDK's own messages are in `muster.api`.
"""

import os
import sys
from collections.abc import Iterator


class _Folders:
    """Looked up at each import, since a program may add to sys.path at any time."""

    def __iter__(self) -> Iterator[str]:
        return (os.path.abspath(os.path.join(entry, "muster", "v1")) for entry in sys.path)


__path__ = _Folders()
