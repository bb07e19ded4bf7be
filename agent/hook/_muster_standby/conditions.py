"""What an import may depend on, beside files. Every rank loads this, so it imports nothing new."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HOOK_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_STANDARD_FOLDER = os.path.dirname(os.path.abspath(os.__file__)) + "/"

# These may differ between two attempts with one standby, which therefore never reads them.
OF_THE_ATTEMPT = frozenset(
    b"BASH_ENV MASTER_PORT MUSTER_ATTEMPT MUSTER_EVENTS MUSTER_RESTART_COUNT MUSTER_RESUME_FROM "
    b"MUSTER_SHELL PET_MASTER_PORT TORCHELASTIC_ERROR_FILE TORCHELASTIC_RESTART_COUNT".split()
)
SYS_HOOKS = ("stdin", "stdout", "stderr", "excepthook", "displayhook")


def owner_of(path: str) -> str:
    """One of `package`, `python`, `muster` and `user`. An editable install is the user's."""
    if "/site-packages/" in path or "/dist-packages/" in path:
        return "package"
    if path.startswith((_STANDARD_FOLDER, "<frozen ")) or path in ("built-in", "frozen"):
        return "python"
    return "muster" if path.startswith(HOOK_FOLDER + "/") else "user"


def owner_of_spec(spec: "Any") -> str:
    folders = spec.submodule_search_locations
    return owner_of(spec.origin or next(iter(folders or ()), "built-in"))


def variables() -> "dict[bytes, bytes]":
    """Past the wrappers that note who reads them."""
    return dict(vars(os.environ)["_data"])


def warning_filters() -> "list[Any]":
    filters: list[Any] = (sys.modules.get("warnings") or sys.modules["_warnings"]).filters
    return filters


def describe_filter(item: "Any") -> "tuple[Any, ...]":
    action, message, category, module, line = item
    message, module = (getattr(each, "pattern", each) for each in (message, module))
    return action, message, category.__name__, module, line


def conditions() -> "dict[str, Any]":
    """By the words that a message uses for each. marshal can write all of it."""
    root = getattr(sys.modules.get("logging"), "root", None)
    torch = sys.modules.get("torch")
    dtype = str(getattr(torch, "get_default_dtype", lambda: "torch.float32")())
    return {
        "environment": {k: v for k, v in variables().items() if k not in OF_THE_ATTEMPT},
        "sys.path": [str(entry) for entry in sys.path],
        "sys.argv": [str(word) for word in sys.argv],
        "working folder": os.getcwd(),
        "warning filters": [describe_filter(item) for item in warning_filters()],
        "streams and hooks": [getattr(sys, n) is getattr(sys, f"__{n}__") for n in SYS_HOOKS],
        "root logger": (len(root.handlers), int(root.level)) if root else (0, 30),
        "CPU affinity": os.sched_getaffinity(0),
        "default dtype": dtype,
    }


def difference(one: "dict[str, Any]", other: "dict[str, Any]") -> "str | None":
    return next((name for name in one if one[name] != other[name]), None)


def is_importing(frame: "Any") -> bool:
    """For the caller of a finder. importlib.util.find_spec only asks."""
    return bool(frame.f_back and frame.f_back.f_code.co_name == "_find_and_load_unlocked")
