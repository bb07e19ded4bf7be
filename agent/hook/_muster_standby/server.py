"""The life of a standby: it follows its rank's record, and forks when the supervisor asks."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import array
import atexit
import contextlib
import gc
import os
import select
import sys
import time

from .conditions import OF_THE_ATTEMPT, variables
from .launch import PRELOAD, Launch, raised, set_oom_score, show_in_proc, shown_in_proc
from .record import read_entry
from .replay import EndError, Replay
from .reveal import Revealer
from .step import Settings, set_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_VARIABLE = b"MUSTER_IS_STANDBY"
_MILLISECONDS_BETWEEN_LOOKS = 500


def _say(text: str) -> None:
    os.write(2, os.fsencode(f"muster: {text}\n"))


def _identity(folder: str) -> tuple[int, int] | None:
    try:
        info = os.stat(folder)
    except OSError:
        return None
    return info.st_dev, info.st_ino


def _renewed(old: dict[bytes, bytes], launch: Launch) -> dict[bytes, bytes]:
    """Not all of them are the supervisor's: a shell adds some, and so does Python."""
    kept = {k: v for k, v in old.items() if k not in OF_THE_ATTEMPT and k != _VARIABLE}
    return {**kept, **{k: v for k, v in launch.variables.items() if k in OF_THE_ATTEMPT}}


def _reseed(modules: dict[str, Any]) -> None:
    """`random` does so by itself in a fork."""
    if "numpy.random" in modules:
        modules["numpy.random"].seed()
    if hasattr(modules.get("torch"), "default_generator"):
        modules["torch"].default_generator.seed()


def _renew_process_facts(modules: dict[str, Any]) -> None:
    if "threading" in modules:
        getattr(modules["threading"].main_thread(), "_set_native_id", bool)()
    if "logging" in modules:
        is_exact = isinstance(modules["logging"]._startTime, int)
        modules["logging"]._startTime = time.time_ns() if is_exact else time.time()
    hook: Any = next(each for each in sys.meta_path if type(each).__name__ == "MusterFinder")
    hook.offer_stacks(os.fsdecode(variables()[b"MUSTER_EVENTS"]))


class _Standby:
    def __init__(self) -> None:
        # Three descriptors; after a doubt, also where in the record to stop, and why.
        words = variables()[_VARIABLE].split(maxsplit=4)
        set_variables({_VARIABLE: b""}, {})
        self._descriptors = b" ".join(words[:3])
        self._socket, self._record, launch = map(int, words[:3])
        self._end = int(words[3]) if words[3:] else None
        self._why_ended = os.fsdecode(words[4]) if words[3:] else ""
        self._offset = 0
        self._importing = ""
        self._launch = Launch(launch)
        self._folder = _identity(".")
        self._orders = select.poll()
        self._orders.register(self._socket, select.POLLIN)
        self._process = os.getpid()
        self._arguments = list(sys.argv)
        self._umask = os.umask(0)
        os.umask(self._umask)
        self._first_variables = variables()
        self._shown_variables = shown_in_proc()
        set_oom_score(b"1000")
        # Python has worked out the script's path and sys.path from the folder.
        has_script = sys.argv[0] in ("-m", "-c") or os.path.exists(sys.argv[0])
        if self._has_lost_folder() or not has_script:
            self._start_in_next_folder()
        self._replay = Replay(self._start_again)
        if name := self._launch.variable_in_command():
            self._end, self._why_ended = 0, f"the command uses {name}"
        if not show_in_proc(self._shown_variables):
            self._end, self._why_ended = 0, "the kernel lacks PR_SET_MM_MAP"

    def serve(self) -> None:
        """Returns in a fork."""
        while True:
            self._follow_record()
            if self._orders.poll(_MILLISECONDS_BETWEEN_LOOKS if self._end is None else None):
                os.chdir(self._launch.folder)
                self._folder = _identity(".")
                self._follow_record()
                if self._take_order():
                    return

    def _has_lost_folder(self) -> bool:
        """The attempt is over. Once an order comes, the next one's folder is in its place."""
        return self._folder is None or _identity(self._launch.folder) != self._folder

    def _start_in_next_folder(self) -> NoReturn:
        """For an attempt that has ended while this Python was starting."""
        self._orders.poll()
        if not self._has_lost_folder() or _identity(self._launch.folder) is None:
            os._exit(0)
        self._start_again("")

    def _follow_record(self) -> None:
        while self._offset != self._end and not self._has_lost_folder():
            found = read_entry(self._record, self._offset)
            if found is None:
                return
            self._importing = found[0]["name"]
            try:
                self._replay.repeat(found[0])
                self._offset = found[1]
            except (EndError, OSError) as error:
                if isinstance(error, OSError) or self._has_lost_folder():
                    self._start_again(str(error))
                self._end_here(str(error))
            if self._has_lost_folder():
                self._start_again("")

    def _end_here(self, reason: str) -> None:
        self._end = self._offset
        self._why_ended = f"{self._importing} cannot be imported in advance: {reason}"

    def _start_again(self, reason: str) -> NoReturn:
        """An import cannot be undone. Some of what it may have changed outlasts an exec."""
        if self._has_lost_folder():  # Then it has seen what no rank would, and is tried again.
            self._orders.poll()
        else:
            self._end_here(reason)
        os.umask(self._umask)
        os.sched_setaffinity(0, self._launch.cpus)
        for number in _signal.valid_signals():
            if _signal.getsignal(number) == _signal.SIG_IGN:
                _signal.signal(number, _signal.SIG_DFL)
        output = os.pipe()[1]  # Python fits its streams to their kind of file.
        for stream in (1, 2):
            os.dup2(output, stream)
        ending = "" if self._end is None else f" {self._end} {self._why_ended}"
        with contextlib.suppress(OSError):  # The new standby sees that the attempt has just ended.
            os.chdir(self._launch.folder)
        self._launch.execute({_VARIABLE: self._descriptors + os.fsencode(ending)})

    def _receive(self) -> list[int]:
        socket = _socket.socket(fileno=self._socket)
        _, passed, _, _ = socket.recvmsg(1, _socket.CMSG_SPACE(256 * 4))
        socket.detach()
        if not passed:
            os._exit(0)
        return [raised(fd) for fd in array.array("i", passed[0][2])]

    def _take_order(self) -> bool:
        """Returns True in a fork that has become the rank."""
        passed = self._receive()
        to_asker, from_supervisor, launch_file, *streams_and_locks = passed
        try:
            launch = Launch(launch_file)
            changed = launch.difference_from(self._launch) or self._replay.changed_file()
        except OSError:  # The rank has been stopped already.
            changed = "the attempt"
        if changed:
            answer = f"{changed} has changed"
        elif not self._replay.has_packages:
            answer = self._why_ended or "the script had imported no package"
        elif fork := self._fork():
            answer = str(fork)
        else:
            os.close(to_asker)
            if not os.read(from_supervisor, 1):
                os._exit(0)
            self._become(launch, streams_and_locks)
            return True
        for fd in passed[1:]:
            os.close(fd)
        with contextlib.suppress(OSError):
            os.write(to_asker, os.fsencode(answer))
        os.close(to_asker)
        if changed:
            os._exit(0)  # The supervisor starts another, from the new rank's record.
        return False

    def _fork(self) -> int:
        """Twice, so that the supervisor inherits the fork."""
        reader, writer = os.pipe()
        between = os.fork()
        if between == 0:
            fork = os.fork()
            if fork == 0:
                return 0
            os.setpgid(fork, fork)
            os.write(writer, b"%d" % fork)
            os._exit(0)
        os.close(writer)
        os.waitpid(between, 0)
        with open(reader, "rb", buffering=0) as pipe:
            return int(pipe.read(32))

    def _become(self, launch: Launch, streams_and_locks: list[int]) -> None:
        def start_cold(reason: str) -> NoReturn:
            _say(f"cold start after all, because {reason}")
            with contextlib.suppress(OSError):
                os.kill(self._process, _signal.SIGKILL)
            os.chdir(launch.folder)
            launch.execute({})

        # A full collection would copy every page, and outlast the rest of the start. But the open
        # files of `__main__` are flushed only if that is collected at the exit. Before Python 3.10,
        # the script's own import of atexit would drop this handler.
        if sys.version_info >= (3, 10):  # noqa: UP036
            gc.freeze()
            atexit.register(gc.unfreeze)
        launch.become(streams_and_locks)
        Settings().change_to(self._replay.first_settings)
        sys.argv[:] = self._arguments
        set_variables(variables(), _renewed(self._first_variables, launch))
        show_in_proc(_renewed(self._shown_variables, launch))
        _reseed(sys.modules)
        _renew_process_facts(sys.modules)
        self._replay.forget_listings()
        sys.meta_path.insert(0, Revealer(self._replay.steps, start_cold))
        if self._why_ended:
            _say(self._why_ended)


def serve() -> int:
    """Returns in a fork, with a file for that rank's own record."""
    _Standby().serve()
    return int(PRELOAD.muster_memory_file(b"muster-imports"))
