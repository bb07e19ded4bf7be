"""Reads from a script's source on which conditions it raised, asserted or exited at a line."""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

_ASSIGNMENTS = (ast.Assign, ast.AnnAssign)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class End(NamedTuple):
    source: str = ""  # Of the conditions.
    rests_on_answer: bool = False
    is_exit: bool = False
    status_is_answer: bool = False


def _covers(node: Any, line: int) -> bool:
    return bool(node.lineno <= line <= node.end_lineno)


def _names(node: Any) -> Iterator[str]:
    """Of `args.dtype`, only the attribute: the rest of `args` has nothing to do with it."""
    if isinstance(node, ast.Attribute):
        yield node.attr
    elif isinstance(node, ast.Name):
        yield node.id
    else:
        for child in ast.iter_child_nodes(node):
            yield from _names(child)


def _find(node: Any, line: int, tests: list[Any]) -> tuple[Any, list[Any]]:
    """The innermost statement at the line, and the tests that lead to it in its function."""
    children = list(ast.iter_child_nodes(node))
    # Backwards, since an end is the last of the statements that share a line.
    for before, child in reversed(list(zip([None, *children], children))):  # noqa: B905 - Python 3.8
        if isinstance(child, (ast.stmt, ast.ExceptHandler)) and _covers(child, line):
            own = [] if isinstance(child, _FUNCTIONS) else list(tests)
            if isinstance(child, (ast.If, ast.Assert)):
                own.append(child.test)
            elif isinstance(before, ast.If) and isinstance(before.body[-1], ast.Return):
                own.append(before.test)
            return _find(child, line, own)
    return node, tests


def _is_exit(statement: Any) -> bool:
    if isinstance(statement, ast.Raise):
        return "SystemExit" in _names(statement)
    call = getattr(statement, "value", None)
    return isinstance(call, ast.Call) and next(_names(call.func), "") in ("exit", "quit")


def _choices(statement: Any) -> list[Any]:
    """What `exit(0 if a else 1)` and `exit(not a)` turn on."""
    found = (ast.IfExp, ast.UnaryOp, ast.Compare)
    return [node for node in ast.walk(statement) if isinstance(node, found)]


def _parse(file: str) -> tuple[str, ast.Module]:
    source = "".join(linecache.getlines(file))
    command = getattr(sys, "orig_argv", [])
    if file == "<string>" and "-c" in command[:-1]:
        source = command[command.index("-c") + 1]
    try:
        return source, ast.parse(source)
    except SyntaxError:
        return "", ast.parse("")


def is_bare_return(file: str, line: int) -> bool:
    """Whether the statement there returns nothing, or a number such as an exit status."""
    statement, _ = _find(_parse(file)[1], line, [])
    if not isinstance(statement, ast.Return):
        return False
    value = statement.value
    return value is None or (
        isinstance(value, ast.Constant) and type(value.value) in (int, type(None))
    )


def conditions_of_end(file: str, line: int, asking_lines: list[int], has_exited: bool) -> End:
    """Empty if the statement there is no deliberate end. `has_exited` says that it was one."""
    source, tree = _parse(file)
    statement, tests = _find(tree, line, [])
    is_exit = has_exited or _is_exit(statement)
    if not isinstance(statement, (ast.Raise, ast.Assert)) and not is_exit:
        return End()
    answers: set[str] = set()

    def rests_on_answer(node: Any) -> bool:
        is_question = any(_covers(node, asked) for asked in asking_lines)
        return is_question or not answers.isdisjoint(_names(node))

    assignments: list[Any] = [node for node in ast.walk(tree) if isinstance(node, _ASSIGNMENTS)]
    for node in sorted(assignments, key=lambda node: node.lineno):
        if node.value is not None and rests_on_answer(node.value):
            for target in getattr(node, "targets", None) or [node.target]:
                answers.update(_names(target))
    return End(
        "\n".join(ast.get_source_segment(source, test) or "" for test in tests),
        any(map(rests_on_answer, tests)),
        is_exit,
        _is_exit(statement) and any(map(rests_on_answer, _choices(statement))),
    )
