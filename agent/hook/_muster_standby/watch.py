"""Runs one import in a standby, and finds out what it read, what it did, and what forks lack."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import ctypes
import os
import sys
from collections.abc import Callable, Iterator

from .conditions import OF_THE_ATTEMPT, conditions, difference, owner_of_spec, variables
from .launch import PRELOAD, raised
from .step import Settings, Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_MASKS = {b"CUDA_VISIBLE_DEVICES", b"ROCR_VISIBLE_DEVICES", b"ZE_AFFINITY_MASK"}
# pyarrow's allocator starts it, and does without it in a fork.
_SPARE_THREAD = b"jemalloc_bg_thd\n"
_GENERATORS: dict[str, Any] = {
    "random": lambda module: module.getstate(),
    "numpy.random": lambda module: module.get_state()[1].tobytes() + b"%d" % module.get_state()[2],
    "torch": lambda module: module.get_rng_state().tolist(),
}
_MOST_DRAWS = 1000
_SEE_FILE = ctypes.PYFUNCTYPE(None, ctypes.c_char_p, ctypes.py_object)
_ModuleType = type(sys)


def _lasting_threads() -> int:
    count = 0
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/comm", "rb") as name:
            count += name.read() != _SPARE_THREAD
    return count


def _has_threads() -> bool:
    """OpenBLAS ends its own before a fork, and starts them again when it needs them."""
    if _lasting_threads() > 1:
        os.waitpid(os.fork() or os._exit(0), 0)
    return _lasting_threads() > 1


def _process_state() -> dict[str, Any]:
    """What a fork could not be given at the right moment."""
    now = conditions()
    with open("/proc/self/status", "rb") as status:
        umask = [line for line in status if line.startswith(b"Umask")]
    children = []
    with contextlib.suppress(ChildProcessError):
        children = [os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)]
    return {
        "open files": sorted(os.listdir("/proc/self/fd")),
        "child processes": children,
        "signal handlers": [_signal.getsignal(number) for number in range(1, _signal.NSIG)],
        "umask": umask,
        **{name: now[name] for name in ("working folder", "root logger", "default dtype")},
        "CPU affinity": now["CPU affinity"],
    }


def _namespaces() -> Iterator[tuple[Any, dict[str, Any]]]:
    for module in list(sys.modules.values()):
        if issubclass(type(module), _ModuleType):
            yield module, object.__getattribute__(module, "__dict__")


class _Reads:
    """Of os.environ. Some libraries go through all of it, and keep only what has their prefix."""

    def __init__(self) -> None:
        self._by_place: dict[Any, dict[bytes, Any]] = {}

    def note(self, name: Any, value: Any, frame: Any) -> None:
        while frame.f_globals.get("__name__") in ("os", "collections.abc") and frame.f_back:
            frame = frame.f_back
        # The hook's in_job() only asks whether a variable is set.
        if isinstance(name, (str, bytes)) and frame.f_code.co_name != "in_job":
            self._by_place.setdefault((frame.f_code, frame.f_lineno), {})[os.fsencode(name)] = value

    def names(self) -> set[bytes]:
        names: set[bytes] = set()
        for values in self._by_place.values():
            if b"MUSTER_SUPERVISOR" not in values:  # Nobody asks for that one by its name.
                names.update(values)
                continue
            # Each read gives a new string, but for those of one letter.
            alone = {b"": str(os.getpid()) * 2}
            references = sys.getrefcount(alone[b""])
            for name in values:
                if len(values[name] or "") > 1 and sys.getrefcount(values[name]) > references:
                    names.add(name)
        return names


def _draws_since(random: Any, state: Any) -> int | None:
    """How many words `random` has given since it had that state. None if it has been seeded."""
    copy, now = random.Random(), random.getstate()
    copy.setstate(state)
    for count in range(_MOST_DRAWS):
        if copy.getstate() == now:
            return count
        copy.getrandbits(32)
    return None


class _Loader:
    def __init__(self, loader: Any, run: Any) -> None:
        self._loader = loader
        self._run = run

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._run(module)


class Watch:
    def __init__(self, give_up: Callable[[str], NoReturn]) -> None:
        """`give_up` is told why the import cannot be held. It cannot be undone either."""
        self._give_up = give_up
        self._job_folders = (os.environ["MUSTER_JOB_DIR"] + "/", os.getcwd() + "/")
        self.temporary_folder = os.environ.get("TMPDIR", "/tmp") + "/"
        self.files: set[str] = set()  # That the imports have opened to read.
        self._step: Step | None = None
        self._finding: set[str] = set()
        self._generators: dict[str, tuple[Any, Any]] = {}
        self._output = raised(PRELOAD.muster_memory_file(b"muster-output"))
        self._see_file = _SEE_FILE(self._note_file)
        for stream in (1, 2):
            os.dup2(self._output, stream)
        for name in ("atexit", *_GENERATORS):
            if name in sys.modules:
                self._adopt(name, sys.modules[name])

    def find(self, name: str, path: Any, target: Any = None) -> Any:
        finders = (
            each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")
        )
        return next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if self._step is None or name in self._finding:
            return None
        self._step.names_sought.add(name)
        self._finding.add(name)  # Another finder may ask all the others too.
        try:
            spec = self.find(name, path, target)
        finally:
            self._finding.remove(name)
        if spec is None or spec.loader is None:
            return spec
        if owner_of_spec(spec) == "user":
            spec.loader = _Loader(spec.loader, self._refuse)
        elif name == "atexit" or name in _GENERATORS:
            spec.loader = _Loader(spec.loader, self._load_and_adopt)
        return spec

    def _refuse(self, module: Any) -> None:
        self._give_up(f"it imports {module.__name__}, which is not in site-packages")

    def _load_and_adopt(self, module: Any) -> None:
        module.__loader__.exec_module(module)
        self._adopt(module.__name__, module)

    def _adopt(self, name: str, module: Any) -> None:
        if name in _GENERATORS:
            with contextlib.suppress(AttributeError):
                self._generators[name] = module, _GENERATORS[name](module)
            return
        register = module.register

        def register_later(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._step is None:
                return register(function, *args, **kwargs)
            self._step.exit_calls.append((function, args, kwargs))
            return function

        module.register = register_later

    def _note_file(self, event: bytes, arguments: Any) -> None:
        if self._step is None or isinstance(arguments[0], int):
            return
        if event != b"open" and arguments[-1] not in (None, -1):
            return  # The path starts from a descriptor, as in shutil.rmtree.
        path = os.path.abspath(os.fsdecode(arguments[0]))
        if "/__pycache__" in path:
            return
        if event == b"os.mkdir":
            self._step.folders.append((path, arguments[1]))
        elif event == b"open" and not arguments[2] & os.O_ACCMODE:
            self.files.add(path)
        elif path.startswith(self._job_folders) and not path.startswith(self.temporary_folder):
            self._end_native_watch()  # The hook may be about to report that it sees no GPU.
            self._give_up(f"it writes {os.path.basename(path)}")  # Before it spoils the rank's.

    def _end_native_watch(self) -> list[bytes]:
        """Returns the variables that native code has read. It was told that there is no card."""
        names: bytes | None = PRELOAD.muster_watch(None)
        if names is None or _MASKS.intersection(names.split()):
            self._give_up("it starts a GPU's runtime")
        return names.split()

    @contextlib.contextmanager
    def _watching(self, step: Step) -> Iterator[None]:
        environ: Any = type(os.environ)
        read, known = environ.__getitem__, variables()
        reads = _Reads()

        def __getitem__(mapping: Any, name: Any) -> Any:
            value = None
            try:
                value = read(mapping, name)
                value = value[:1] + value[1:]  # The hook keeps what is read, so this is a copy.
                return value
            finally:
                reads.note(name, value, sys._getframe(1))

        self._step = step
        sys.meta_path.insert(0, self)
        environ.__getitem__ = __getitem__
        PRELOAD.muster_watch(self._see_file)
        try:
            yield
        finally:
            natively = self._end_native_watch()
            environ.__getitem__ = read
            sys.meta_path.remove(self)
            self._step = None
        names = reads.names().union(natively)
        step.variables_read = {name: known.get(name) for name in names}

    def run(self, step: Step) -> None:
        """Fills in the step."""
        state, modules = _process_state(), set(sys.modules)
        sizes = [(module, names, len(names)) for module, names in _namespaces()]
        os.ftruncate(self._output, 0)
        os.lseek(self._output, 0, os.SEEK_SET)
        try:
            with self._watching(step):
                __import__(step.name)
        except BaseException as error:
            self._give_up(f"it raises {type(error).__name__}")
        sys.stdout.flush()
        sys.stderr.flush()
        step.output = os.pread(self._output, os.fstat(self._output).st_size, 0)
        step.after = Settings()
        step.modules = {name: each for name, each in sys.modules.items() if name not in modules}
        step.folders = [each for each in step.folders if os.path.isdir(each[0])]
        for module, names, size in sizes:
            # A lazy module keeps what it was asked for, and the script's import would not be seen.
            is_lazy = "__getattr__" in names or hasattr(type(module), "__getattr__")
            for name in list(names)[size:] if len(names) > size else ():
                if is_lazy or f"{names.get('__name__')}.{name}" in step.modules:
                    step.attributes.append((module, name, names[name]))
        if doubt := self._find_doubt(step, state):
            self._give_up(doubt)

    def _find_doubt(self, step: Step, state: dict[str, Any]) -> str:
        if names := OF_THE_ATTEMPT.intersection(step.variables_read):
            return f"it reads {min(names).decode()}"
        if _has_threads():
            return "it starts a thread"
        if changed := difference(state, _process_state()):
            return f"it changes the {changed}"
        for name, (module, last_state) in self._generators.items():
            now = _GENERATORS[name](module)
            if now == last_state:
                continue
            # Some draw a number for an id. A script that has set a seed must get the later ones.
            if name != "random" or not (draws := _draws_since(module, last_state)):
                return f"it uses the random generator of {name}"
            step.draws, self._generators[name] = draws, (module, now)
        return ""
