"""In a fork, shows each of the standby's imports once the script comes to it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder

from .conditions import conditions, difference, is_importing, owner_of_spec, variables
from .step import Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_import = __import__


class Revealer:
    """A finder and a loader. A library cannot be loaded twice, so a mismatch means a new start."""

    def __init__(self, steps: list[Step], start_cold: Callable[[str], NoReturn]) -> None:
        self._steps = steps  # Those that are still hidden.
        self._start_cold = start_cold
        self._step_of = {name: step for step in steps for name in step.modules}
        self._traps: dict[int, tuple[dict[str, Any], Any]] = {}
        for step in steps:
            step.hide()
        for step in steps:
            for module, _, _ in step.attributes if step.conditions is None else ():
                self._trap(vars(module))

    def _trap(self, names: dict[str, Any]) -> None:
        """A hidden module's code may run through a patch, and name it by way of its package."""
        if id(names) in self._traps:
            return
        package, own = names.get("__name__"), names.get("__getattr__")
        self._traps[id(names)] = names, own

        def __getattr__(name: str) -> Any:
            step = self._step_of.get(f"{package}.{name}")
            if step is not None and step.conditions is None:
                _import(f"{package}.{name}")
                return sys.modules[f"{package}.{name}"]
            if own is None:
                raise AttributeError(f"module {package!r} has no attribute {name!r}")
            return own(name)

        names["__getattr__"] = __getattr__

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not self._steps or not is_importing(sys._getframe(1)):
            return None
        if name in self._step_of:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        if awaited := next((step for step in self._steps if step.conditions), None):
            spec = PathFinder.find_spec(name, path)
            if spec and owner_of_spec(spec) == "package":
                self._start_cold(f"the script now imports {name} before {awaited.name}")
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: Any) -> None:
        """importlib returns what it then finds in sys.modules."""
        name = placeholder.__name__
        del sys.modules[name]
        while name in self._step_of:
            step = self._steps[0]
            self._check(step, name)
            del self._steps[0]
            for shown in step.modules:
                self._step_of.pop(shown, None)
            step.show()
        # A finder that a library has put in front would load a hidden module a second time.
        sys.meta_path.sort(
            key=lambda finder: not type(finder).__module__.startswith("_muster_standby")
        )
        while self._traps and not self._steps:
            names, own = self._traps.popitem()[1]
            names.update(__getattr__=own) if own else names.pop("__getattr__")

    def _check(self, step: Step, wanted: str) -> None:
        if step.conditions is not None:
            if step.name != wanted:
                self._start_cold(f"the script now imports {wanted} before {step.name}")
            if changed := difference(step.conditions, conditions()):
                self._start_cold(f"the script now imports {wanted} with another {changed}")
        now = variables()
        for variable, value in step.variables_read.items():
            if now.get(variable) != value:
                self._start_cold(f"the script now imports {step.name} with another environment")
        if taken := sys.modules.keys() & step.modules.keys():
            self._start_cold(f"the script has put its own {min(taken)} in sys.modules")
