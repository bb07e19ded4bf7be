from __future__ import annotations

from collections.abc import Callable

# Gets the activity (hashing, uploading or fetching), and its bytes so far and in all.
ProgressCallback = Callable[[str, int, int], None]


class Meter:
    """Counts the bytes of one activity."""

    def __init__(self, callback: ProgressCallback | None, activity: str, total: int) -> None:
        self._callback = callback
        self._activity = activity
        self._total = total
        self.done = 0

    def add(self, size: int) -> None:
        self.done += size
        if self._callback and size:
            self._callback(self._activity, self.done, self._total)
