"""Repeats a rank's imports in its standby, for as long as a fork could not tell the difference."""

from __future__ import annotations

import builtins
import contextlib
import os
import re
import sys
from collections.abc import Callable

from .conditions import (
    HOOK_FOLDER,
    conditions,
    describe_filter,
    difference,
    owner_of,
    owner_of_spec,
    warning_filters,
)
from .sources import Sources, read
from .step import Settings, Step, set_filters, set_variables
from .watch import Watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


class EndError(Exception):
    """Why an import was not begun. What the standby holds is still good."""


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_ino, info.st_size, info.st_mtime_ns


def _mapped_files() -> set[str]:
    with open("/proc/self/maps", "rb") as maps:
        lines = (os.fsdecode(line).rstrip("\n").split(maxsplit=5) for line in maps)
        return {words[5] for words in lines if len(words) == 6 and words[5].startswith("/")}


def _set_filters_as(described: list[tuple[Any, ...]]) -> None:
    """Leaves out those that cannot be made here, which the comparison then shows."""
    known = {describe_filter(item): item for item in warning_filters()}
    for each in described:
        action, message, category, module, line = each
        if each not in known and hasattr(builtins, category):
            message, module = message and re.compile(message, re.I), module and re.compile(module)
            known[each] = (action, message, getattr(builtins, category), module, line)
    set_filters([known[each] for each in described if each in known])


class Replay:
    def __init__(self, give_up: Callable[[str], NoReturn]) -> None:
        """`give_up` is for an import that has been begun, and cannot be held."""
        self._give_up = give_up
        self.steps: list[Step] = []
        self.has_packages = False
        self.first_settings = Settings()
        self._watch = Watch(give_up)
        self._sources = Sources()
        self._changing = ("/proc/", "/sys/", "/dev/", self._watch.temporary_folder)
        self._stamps: dict[str, tuple[int, ...] | None] = {}
        self._user_folders: set[str] = set()  # On sys.path.
        self._names_sought: set[str] = set()
        self._shadows: set[str] = set()

    def repeat(self, entry: dict[str, Any]) -> None:
        """May raise an EndError."""
        name, recorded = entry["name"], entry["conditions"]
        self._sources.advance(entry["places"], self.has_packages)
        is_early = self._sources.has_only_imported
        if is_early:
            self._set_conditions(recorded)
        try:
            spec = None if name in sys.modules else self._watch.find(name, entry["folders"])
        except KeyError:  # A namespace in one of the user's packages, which are not loaded here.
            spec = None
        owner = owner_of_spec(spec) if spec else None
        if spec and spec.origin and owner == "user":
            self._sources.enter(spec.origin)
        # The hook's own lazy imports may keep facts of the attempt.
        if owner not in ("python", "package"):
            return
        if is_early and owner == "package":
            if changed := difference(recorded, conditions()):
                raise EndError(f"the script has changed the {changed} by then")
        elif not is_early:
            self._check_late(entry, owner)
        lasting = conditions()["environment"]
        set_variables(lasting, recorded["environment"])
        step = Step(name, recorded if is_early and owner == "package" else None)
        self._watch.run(step)
        set_variables(recorded["environment"], lasting)
        # The next attempt may come to a late import sooner, and could then not start again.
        for variable, value in step.variables_read.items():
            if lasting.get(variable) != value:
                self._give_up(f"the script sets {os.fsdecode(variable)} after its imports")
        self.steps.append(step)
        self.has_packages = self.has_packages or owner == "package"
        self._note_files(step)

    def _check_late(self, entry: dict[str, Any], owner: str) -> None:
        """Once the script is at work, only what libraries load on first use is still the same."""
        if owner == "python" and not self._sources.patches_libraries:
            return
        if entry["is_by_user"] or not self.has_packages:
            raise EndError(f"{self._sources.last_act} runs before it")
        if self._sources.patches_libraries:
            raise EndError("the script patches a library")
        if entry["conditions"]["default dtype"] != conditions()["default dtype"]:
            raise EndError("the script has changed the default dtype by then")

    def _set_conditions(self, recorded: dict[str, Any]) -> None:
        set_variables(conditions()["environment"], recorded["environment"])
        sys.path[:], sys.argv[:] = recorded["sys.path"], recorded["sys.argv"]
        _set_filters_as(recorded["warning filters"])
        os.chdir(recorded["working folder"])

    def _note_files(self, step: Step) -> None:
        folders = {os.path.abspath(entry) + "/" for entry in sys.path} - {HOOK_FOLDER + "/"}
        self._user_folders.update(each for each in folders if owner_of(each) == "user")
        self._names_sought.update(name for name in step.names_sought if "." not in name)
        self._shadows = self._find_shadows()
        specs = (
            getattr(module, "__dict__", {}).get("__spec__") for module in step.modules.values()
        )
        paths = {spec.origin for spec in specs if spec and getattr(spec, "has_location", False)}
        paths.update(self._watch.files, _mapped_files(), folders - self._user_folders)
        for path in paths - self._stamps.keys():
            if not path.startswith(self._changing) or owner_of(path) == "package":
                self._stamps[path] = _stamp(path)

    def _find_shadows(self) -> set[str]:
        """The user's files that an import would find in place of a library's, or of none."""
        found = set()
        for folder in self._user_folders:
            with contextlib.suppress(OSError):
                for name in os.listdir(folder):
                    stem, dot, _ = name.partition(".")
                    is_module = not dot or name.endswith((".py", ".pyc", ".so"))
                    if is_module and stem in self._names_sought:
                        found.add(folder + name)
        return found

    def changed_file(self) -> str | None:
        changed = self._find_shadows() ^ self._shadows
        changed.update(path for path, text in self._sources.texts.items() if read(path) != text)
        changed.update(path for path, stamp in self._stamps.items() if _stamp(path) != stamp)
        return min(changed, default=None)

    def forget_listings(self) -> None:
        """The job's folder is a new one, which may have the same times."""
        for entry in list(sys.path_importer_cache):
            if owner_of(os.path.abspath(entry) + "/") == "user":
                del sys.path_importer_cache[entry]
