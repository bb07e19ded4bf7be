"""Reads the user's code for what it does between its imports, since a standby does none of that."""

from __future__ import annotations

import ast
import builtins
import contextlib
import os
import sys
from collections.abc import Iterator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_IMPORTS = (ast.Import, ast.ImportFrom)
_HARMLESS_BUILTINS = vars(builtins).keys() - {"setattr", "delattr", "exec", "eval", "__import__"}
_END = sys.maxsize


def read(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def _names_in(node: Any) -> list[str]:
    """["a", "b", "c"] for `a.b(x)[y].c`."""
    if isinstance(node, ast.Attribute):
        return [*_names_in(node.value), node.attr]
    if isinstance(node, (ast.Call, ast.Subscript)):
        return _names_in(node.func if isinstance(node, ast.Call) else node.value)
    return [node.id] if isinstance(node, ast.Name) else []


def _walk(node: Any) -> Iterator[Any]:
    """Not ast.walk, which imports a module."""
    yield node
    for child in ast.iter_child_nodes(node):
        yield from _walk(child)


def _run_by(nodes: list[Any]) -> Iterator[Any]:
    """Without the bodies of the functions that they define, and without decorators."""
    for node in nodes:
        yield node
        if isinstance(node, _FUNCTIONS):
            yield from _run_by([node.args])
        else:
            decorators = getattr(node, "decorator_list", ())
            yield from _run_by([n for n in ast.iter_child_nodes(node) if n not in decorators])


def _is_standard(package: str) -> bool:
    folder = os.path.dirname(os.__file__)
    places = (f"{folder}/{package}.py", f"{folder}/{package}/__init__.py")
    is_native = package in sys.builtin_module_names or package == "math"
    return is_native or any(map(os.path.exists, places))


class _File:
    def __init__(self, text: bytes) -> None:
        self.tree = ast.parse(text)
        self.imported: dict[str, list[str]] = {}  # What each name stands for.
        for node in _walk(self.tree):
            for alias in node.names if isinstance(node, _IMPORTS) else ():
                parts = alias.name.split(".")
                if isinstance(node, ast.ImportFrom):
                    meaning = [*("." if node.level else (node.module or "").split(".")), *parts]
                else:
                    meaning = parts if alias.asname else parts[:1]
                self.imported[alias.asname or parts[0]] = meaning

    def meaning_of(self, node: Any) -> list[str]:
        """Empty unless it starts with an imported name."""
        names = _names_in(node)
        return self.imported[names[0]] + names[1:] if names and names[0] in self.imported else []

    def patched_by(self, node: Any) -> list[str]:
        """What it replaces in a module, other than that which conditions.py compares."""
        if isinstance(node, ast.Call) and _names_in(node) == ["setattr"] and node.args:
            return self.meaning_of(node.args[0])
        if not isinstance(node, (ast.Attribute, ast.Subscript)) or isinstance(node.ctx, ast.Load):
            return []
        meaning = self.meaning_of(node)
        is_compared = meaning[:2] in (["os", "environ"], ["sys", "path"], ["sys", "argv"])
        return [] if is_compared else meaning

    def may_use_libraries(self, node: Any) -> bool:
        """Or may import others in the next attempt."""
        if isinstance(node, ast.Call) and (names := _names_in(node)):
            meaning = self.meaning_of(node)
            return not (_is_standard(meaning[0]) if meaning else names[0] in _HARMLESS_BUILTINS)
        if not isinstance(node, (ast.If, ast.For, ast.While)):
            return False
        test = ast.dump(node.test) if isinstance(node, ast.If) else ""
        is_settled = "'__name__'" in test or "'TYPE_CHECKING'" in test
        return not is_settled and any(isinstance(each, _IMPORTS) for each in _run_by([node]))

    def patches_libraries(self) -> bool:
        """Anywhere. `torch.backends.cudnn.benchmark = True` is a setting, and no patch."""
        nodes = list(_walk(self.tree))
        assignments = (node for node in nodes if isinstance(node, ast.Assign))
        settings = {each.targets[0] for each in assignments if isinstance(each.value, ast.Constant)}
        patched = (self.patched_by(node) for node in nodes if node not in settings)
        return any(meaning and not _is_standard(meaning[0]) for meaning in patched)

    def run_between(self, first_line: int, name: str, start: int, end: int) -> Iterator[Any]:
        """In the function or module that begins there. The line `end` is still under way."""
        scopes: list[Any] = [self.tree]
        if name != "<module>":
            scopes = [
                node
                for node in _walk(self.tree)
                if getattr(node, "name", "") == name and hasattr(node, "body")
                if first_line in [each.lineno for each in (node, *node.decorator_list)]
            ]
        for node in _run_by([each for scope in scopes for each in scope.body]):
            line = getattr(node, "lineno", 0)
            if start < line < end:
                yield node


class Sources:
    """Follows the user's code from one recorded import to the next."""

    def __init__(self) -> None:
        self.texts: dict[str, bytes | None] = {}
        self.patches_libraries = False  # In any file so far.
        self.has_only_imported = True  # Since the first library; before that, it patched nothing.
        self.last_act = ""  # FILE:LINE of what ended that.
        self._files: dict[str, _File] = {}
        self._lines: dict[tuple[str, int, str], int] = {}  # How far each open scope has been read.

    def enter(self, path: str) -> None:
        """The module is about to run."""
        self._lines[path, 1, "<module>"] = 0

    def advance(self, places: list[tuple[str, int, str, int]], has_libraries: bool) -> None:
        now = {
            (path, first if name != "<module>" else 1, name): at for path, first, name, at in places
        }
        for scope in {**self._lines, **now}:
            file = self._file(scope[0])
            if not self.has_only_imported:
                continue
            if file is None:
                self.has_only_imported, self.last_act = False, scope[0]
                continue
            start, end = self._lines.get(scope, 0), now.get(scope, _END)
            for node in file.run_between(scope[1], scope[2], start, end):
                if file.patched_by(node) or (has_libraries and file.may_use_libraries(node)):
                    self.has_only_imported = False
                    self.last_act = f"{os.path.basename(scope[0])}:{node.lineno}"
                    break
        self._lines = now

    def _file(self, path: str) -> _File | None:
        if path not in self.texts:
            text = self.texts[path] = read(path)
            with contextlib.suppress(
                SyntaxError, ValueError, RecursionError
            ):  # It may be compiled code.
                file = self._files[path] = _File(text if text is not None else b"\0")
                self.patches_libraries = self.patches_libraries or file.patches_libraries()
        return self._files.get(path)
