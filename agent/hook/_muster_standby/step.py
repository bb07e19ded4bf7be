"""One recorded import as a standby has repeated it, with all that a fork has to do to show it."""

from __future__ import annotations

import atexit
import os
import sys

from .conditions import OF_THE_ATTEMPT, SYS_HOOKS, variables, warning_filters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def set_variables(old: dict[bytes, bytes], new: dict[bytes, bytes]) -> None:
    """Makes the same changes to the environment. Masks are not confined a second time."""
    data = vars(os.environ)["_data"]
    for name in (old.keys() - new.keys()) & data.keys():
        os.unsetenv(name)
        del data[name]
    for name, value in new.items():
        if old.get(name) != value:
            os.putenv(name, value)
            data[name] = value


def set_filters(filters: list[Any]) -> None:
    if filters == warning_filters():
        return  # Or a warning that has been shown would be shown again.
    warning_filters()[:] = filters
    getattr(sys.modules["_warnings"], "_filters_mutated", bool)()


def _merged(now: list[Any], before: list[Any], after: list[Any]) -> list[Any]:
    """What was put in front goes in front, and the rest to the end."""
    if now == before:
        return list(after)
    first_old = next((i for i, item in enumerate(after) if item in before), 0)
    new = [(i, item) for i, item in enumerate(after) if item not in before and item not in now]
    return [x for i, x in new if i < first_old] + now + [x for i, x in new if i >= first_old]


class Settings:
    """The interpreter's settings that imports change, and that scripts change too."""

    def __init__(self) -> None:
        self.variables = {k: v for k, v in variables().items() if k not in OF_THE_ATTEMPT}
        self.path = list(sys.path)
        self.finders = list(sys.meta_path)
        self.filters = list(warning_filters())
        self.hooks = {name: getattr(sys, name) for name in SYS_HOOKS}

    def change_to(self, after: Settings) -> None:
        """Repeats what lay between the two, and keeps what has been changed since."""
        set_variables(self.variables, after.variables)
        sys.path[:] = _merged(sys.path, self.path, after.path)
        sys.meta_path[:] = _merged(sys.meta_path, self.finders, after.finders)
        set_filters(_merged(warning_filters(), self.filters, after.filters))
        for name, hook in after.hooks.items():
            if hook is not self.hooks[name]:
                setattr(sys, name, hook)


class Step:
    def __init__(self, name: str, conditions: dict[str, Any] | None) -> None:
        self.name = name
        # For the script's own import of a package, which must come in its turn and in just these.
        self.conditions = conditions
        self.before = self.after = Settings()
        self.modules: dict[str, Any] = {}  # In the order of sys.modules.
        self.attributes: list[tuple[Any, str, Any]] = []  # That it gave to earlier modules.
        self.variables_read: dict[bytes, bytes | None] = {}
        self.names_sought: set[str] = set()
        self.exit_calls: list[tuple[Any, Any, Any]] = []
        self.folders: list[tuple[str, int]] = []  # Made, with their modes.
        self.draws = 0  # Words of 32 bits, from `random`.
        self.output = b""

    def hide(self) -> None:
        for name in self.modules:
            sys.modules.pop(name, None)
        for module, name, _ in self.attributes:
            vars(module).pop(name, None)

    def show(self) -> None:
        for name, module in self.modules.items():
            sys.modules.pop(name, None)
            sys.modules[name] = module
        for module, name, value in self.attributes:
            vars(module).setdefault(name, value)
        self.before.change_to(self.after)
        for function, args, kwargs in self.exit_calls:
            sys.modules.get("atexit", atexit).register(function, *args, **kwargs)
        for folder, mode in self.folders:
            os.makedirs(folder, mode, exist_ok=True)
        if self.draws:
            sys.modules["random"].getrandbits(32 * self.draws)
        if self.output:
            os.write(2, self.output)
