"""How the supervisor would start a rank, and what makes a fork into that process."""

from __future__ import annotations

import ctypes
import fcntl
import os
import resource
import struct
import sys

from .conditions import HOOK_FOLDER, OF_THE_ATTEMPT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

PRELOAD = ctypes.CDLL(os.path.join(HOOK_FOLDER, "preload.so"))
PRELOAD.muster_watch.restype = ctypes.c_char_p
_LIBC = ctypes.CDLL(None)
_LIBC.malloc.restype = ctypes.c_void_p

_FIRST_KEPT_FD = 506  # As in standbys.cc: above those whose numbers a rank expects.
_FIRST_LOCK_FD = 6
_SET_DEATH_SIGNAL, _SIGKILL = 1, 9
_MARKS = (10, resource.RLIMIT_RTTIME)  # RLIMIT_LOCKS. See supervisor/process_tree.h.
# The fields of /proc/PID/stat that struct prctl_mm_map starts with. The preload knows the sixth.
_MEMORY_FIELDS = (26, 27, 45, 46, 47, 47, 28, 48, 49)


def raised(fd: int) -> int:
    moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _FIRST_KEPT_FD)
    os.close(fd)
    return moved


def set_oom_score(score: bytes) -> None:
    with open("/proc/self/oom_score_adj", "wb") as file:
        file.write(score)


def _parse_variables(entries: list[bytes]) -> dict[bytes, bytes]:
    return dict(entry.partition(b"=")[::2] for entry in entries)


def shown_in_proc() -> dict[bytes, bytes]:
    with open("/proc/self/environ", "rb") as file:
        return _parse_variables(file.read().split(b"\0")[:-1])


def show_in_proc(variables: dict[bytes, bytes]) -> bool:
    """Makes them this process's /proc/PID/environ. False if the kernel cannot."""
    text = b"".join(b"%s=%s\0" % item for item in variables.items())
    start = _LIBC.malloc(len(text))
    ctypes.memmove(start, text, len(text))
    with open("/proc/self/stat", "rb") as stat:
        fields = stat.read().rpartition(b") ")[2].split()
    numbers = [int(fields[number - 3]) for number in _MEMORY_FIELDS]
    no_file = 0xFFFFFFFF
    layout = struct.pack("=12Q2I", *numbers, start, start + len(text), 0, 0, no_file)
    return bool(PRELOAD.muster_set_memory_map(ctypes.create_string_buffer(layout)) == 0)


class Launch:
    """From Describe in supervisor/standby/standbys.cc. The process must still be there."""

    def __init__(self, file: int) -> None:
        text = os.pread(file, os.fstat(file).st_size, 0)
        process, folder, count, *rest = text.split(b"\0")[:-1]
        self.process = int(process)
        self.command = rest[: int(count)]
        self.variables = _parse_variables(rest[int(count) :])
        self.folder = os.fsdecode(folder)
        self.cpus = os.sched_getaffinity(self.process)
        self._marks = [resource.prlimit(self.process, kind) for kind in _MARKS]
        with open(f"/proc/{self.process}/oom_score_adj", "rb") as score:
            self._oom_score = score.read()

    def difference_from(self, other: Launch) -> str | None:
        for name in sorted((self.variables.keys() | other.variables.keys()) - OF_THE_ATTEMPT):
            if self.variables.get(name) != other.variables.get(name):
                return os.fsdecode(name)
        if (self.command, self.folder) != (other.command, other.folder):
            return "the command"
        return "the CPU affinity" if self.cpus != other.cpus else None

    def variable_in_command(self) -> str | None:
        """One of the attempt's, which a shell may have expanded."""
        words = (word for word in self.command if b"$" in word)
        return next((n.decode() for word in words for n in OF_THE_ATTEMPT if n in word), None)

    def become(self, streams_and_locks: list[int]) -> None:
        """In a fork that the supervisor has adopted."""
        _LIBC.prctl(_SET_DEATH_SIGNAL, ctypes.c_ulong(_SIGKILL))
        os.closerange(3, _FIRST_KEPT_FD)
        for index, fd in enumerate(streams_and_locks):
            os.dup2(fd, index if index < 3 else _FIRST_LOCK_FD + index - 3)
        for name in os.listdir("/proc/self/fd"):
            if int(name) >= _FIRST_KEPT_FD:
                os.close(int(name))
        for index, kind in enumerate(_MARKS):
            resource.setrlimit(kind, self._marks[index])
        set_oom_score(self._oom_score)
        os.chdir(self.folder)
        if shell := self.variables.get(b"MUSTER_SHELL"):
            self.variables[b"MUSTER_SHELL"] = b"%s:%d" % (shell.partition(b":")[0], os.getpid())

    def execute(self, more: dict[bytes, bytes]) -> NoReturn:
        sys.stdout.flush()
        sys.stderr.flush()
        variables = {**self.variables, **more}
        os.putenv(b"PATH", variables.get(b"PATH", b"/usr/bin:/bin"))
        # Not os.execvpe, which imports a module.
        words, entries = (
            (ctypes.c_char_p * (len(texts) + 1))(*texts)
            for texts in (self.command, [b"%s=%s" % item for item in variables.items()])
        )
        _LIBC.execvpe(self.command[0], words, entries)
        os._exit(126)
