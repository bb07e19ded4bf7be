"""Notes each import that is not part of a library's own, until training begins."""

import marshal
import os
import sys

from .conditions import conditions, is_importing, owner_of, owner_of_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_ENTRIES = 1000


class Recorder:
    """A finder that finds nothing. The supervisor knows its file by the name."""

    def __init__(self, file: int) -> None:
        self._file = file  # In memory, since the variables may hold secrets.
        self._identity = os.getpid(), os.fstat(self._file).st_ino
        self._room = _MOST_ENTRIES

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> None:
        try:
            if self._room > 0 and is_importing(sys._getframe(1)):
                self._note(name, path, sys._getframe(1))
        except Exception:  # Whatever the script has done, this must not fail it.
            self._room = 0

    def _note(self, name: str, path: "Any", frame: "Any") -> None:
        callers = []
        while frame:
            code = frame.f_code
            if not code.co_filename.startswith("<frozen "):
                callers.append(
                    (code.co_filename, code.co_firstlineno, code.co_name, frame.f_lineno)
                )
            elif (
                code.co_name == "_load_unlocked" and owner_of_spec(frame.f_locals["spec"]) != "user"
            ):
                return
            frame = frame.f_back
        has_begun = getattr(sys.modules.get("_muster_hook.steps"), "has_begun", False)
        # This may be a fork, or the script may have closed the file.
        if has_begun or self._identity != (os.getpid(), os.fstat(self._file).st_ino):
            self._room = 0
            return
        owners = [owner_of(caller[0]) for caller in callers]
        entry = marshal.dumps(
            {
                "name": name,
                "folders": None if path is None else [str(folder) for folder in path],
                "is_by_user": next((each for each in owners if each != "python"), "") == "user",
                "places": [caller for caller in callers if owner_of(caller[0]) == "user"],
                "conditions": conditions(),
            }
        )
        os.write(self._file, len(entry).to_bytes(4, "big") + entry)
        self._room -= 1


def read_entry(file: int, offset: int) -> "tuple[Any, int] | None":
    """With the offset of the next one. None if the rank has not written it yet."""
    size = int.from_bytes(os.pread(file, 4, offset), "big")
    entry = os.pread(file, size, offset + 4)
    return (marshal.loads(entry), offset + 4 + size) if 0 < size == len(entry) else None
