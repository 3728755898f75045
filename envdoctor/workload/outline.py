"""Read a script or notebook as its actions. It is never run."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from envdoctor.environment.syntax import Invalid, parse_sources
from envdoctor.model.environment import Interpreter
from envdoctor.workload.actions import (
    Action,
    AddPath,
    Call,
    DlopenFlags,
    Import,
    Outline,
    RunFile,
    Setting,
    Statement,
    When,
)
from envdoctor.workload.config import read_bytes
from envdoctor.workload.constants import CURRENT_FLAGS, Value, evaluate, last_name
from envdoctor.workload.lines import parse
from envdoctor.workload.notebook import (
    RUN_FILE,
    as_python,
    is_notebook,
    magic_as_python,
    read_cells,
)

MOST_ROUNDS = 50  # of a loop over literals, which is read once for each
_LINE_END = re.compile(r"\r\n?|\n")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def read_outlines(files: Sequence[Path], python: Interpreter) -> dict[Path, Outline | Invalid]:
    sources = {file: _sources_in(file) for file in files}
    trees = iter(parse_sources(python, [s for each in sources.values() for s in each.values()]))
    return {
        file: _outline(file, [(cell, source, next(trees)) for cell, source in cells.items()])
        for file, cells in sources.items()
    }


def _sources_in(file: Path) -> dict[int, bytes | str]:
    if is_notebook(file):
        return {number: as_python(cell) for number, cell in read_cells(file).items()}
    return {0: read_bytes(file)}


def _outline(
    file: Path, cells: Sequence[tuple[int, bytes | str, ast.Module | Invalid]]
) -> Outline | Invalid:
    reader, invalid = _Reader(), []
    try:
        for cell, source, tree in cells:
            if isinstance(tree, ast.Module):
                reader.read(cell, source, tree)
            elif cell:
                invalid.append(cell)
            else:
                return tree
        return reader.finish(file, tuple(invalid))
    except RecursionError:
        return Invalid(0, "it is nested too deeply")


class _Reader:
    def __init__(self) -> None:
        # With these empty, f"{__package__}.video" reads as the relative name that it is.
        self._known: dict[str, Value] = {"__package__": "", CURRENT_FLAGS: os.RTLD_NOW}
        self._rows: dict[int, list[str]] = {}
        self._statements: dict[ast.AST, Statement] = {}
        self._actions: list[Action] = []
        self._unread: dict[_Function, tuple[str, int]] = {}  # its name for callers, and its cell
        self._has_main_block = False
        self._cell = 0
        self._function: _Function | None = None
        self._is_unrolling = False

    def read(self, cell: int, source: bytes | str, tree: ast.Module) -> None:
        if isinstance(source, bytes):  # only the indentation matters, so any encoding serves
            source = source.decode("utf-8-sig", errors="replace")
        self._cell, self._rows[cell] = cell, _LINE_END.split(source)
        self._body(tree.body, None, When.ALWAYS)

    def finish(self, file: Path, invalid_cells: tuple[int, ...]) -> Outline:
        """Functions are read last, as they see what the whole module has assigned."""
        actions, at_the_end = tuple(self._actions), self._known
        functions: dict[str, tuple[Action, ...]] = {}
        while self._unread:
            self._function = function = next(iter(self._unread))
            name, self._cell = self._unread.pop(function)
            parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
            self._known = {n: value for n, value in at_the_end.items() if n not in parameters}
            self._actions = []
            self._body(function.body, None, When.ALWAYS)
            functions[name] = (*functions.get(name, ()), *self._actions)
        statements = tuple(sorted(self._statements.values(), key=lambda each: each.position))
        return Outline(file, actions, functions, statements, self._has_main_block, invalid_cells)

    def _body(self, body: Sequence[ast.stmt], outer: Statement | None, when: When) -> None:
        latest = outer
        for node in body:
            latest = self._starting_its_line(node, outer) or latest
            if isinstance(node, _Function):
                self._unread[node] = node.name, self._cell
            elif latest:
                self._statement(node, latest, when)
            elif self._function:  # as in `def f(): import a`
                self._statement(node, self._statements[self._function], when)

    def _starting_its_line(self, node: ast.stmt, outer: Statement | None) -> Statement | None:
        line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        row = self._rows[self._cell][line - 1]
        is_first = node.col_offset <= len(row) - len(row.lstrip())
        if not is_first or re.match(r"\s*elif\b", row):
            return None
        made = Statement(node, self._cell, line, self._function, outer)
        return self._statements.setdefault(node, made)

    def _statement(self, node: ast.stmt, here: Statement, when: When) -> None:
        match node:
            case ast.If():
                self._branch(node, here, when)
            case ast.Try(body, handlers, orelse, finalbody):
                self._body([*body, *orelse], here, when | When.CAUGHT if handlers else when)
                for handler in handlers:
                    self._body(handler.body, here, when | When.CONDITIONAL)
                self._body(finalbody, here, when)
            case ast.For(ast.Name(name), items) if rounds := self._rounds(items):
                self._is_unrolling = True
                for self._known[name] in rounds:
                    self._body(node.body, here, when)
                self._is_unrolling = False
            case ast.Match(cases=cases):
                for case in cases:
                    self._body(case.body, here, when | When.CONDITIONAL)
            case ast.ClassDef(name, body=body):
                self._body(body, here, when)
                for method in body:
                    if isinstance(method, _Function) and method.name == "__init__":
                        self._unread[method] = name, self._cell
            case _:
                self._simple(node, here, when)
                self._body([*getattr(node, "body", ()), *getattr(node, "orelse", ())], here, when)

    def _rounds(self, items: ast.expr) -> tuple[Any, ...]:
        value = evaluate(items, self._known)
        if isinstance(value, tuple) and len(value) <= MOST_ROUNDS and not self._is_unrolling:
            return value
        return ()

    def _branch(self, node: ast.If, here: Statement, when: When) -> None:
        match node.test:
            case test if last_name(test) == "TYPE_CHECKING":
                self._body(node.orelse, here, when)
            case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
                self._has_main_block = True
                self._body(node.body, here, when | When.AS_MAIN)
                self._body(node.orelse, here, when | When.CONDITIONAL)
            case _:
                self._simple(node, here, when)
                self._body(node.body, here, when | When.CONDITIONAL)
                self._body(node.orelse, here, when | When.CONDITIONAL)

    def _simple(self, node: ast.stmt, here: Statement, when: When) -> None:
        """A statement without those nested in it."""
        inner = list(_expressions(node))
        for each in (*inner, node):
            self._actions += self._actions_of(each, here, when)
        for each in inner:
            if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
                self._assign(each.id, node)

    def _assign(self, name: str, node: ast.stmt) -> None:
        value = None
        match node:
            case ast.Assign([ast.Name()], given) | ast.AnnAssign(value=ast.expr() as given):
                value = evaluate(given, self._known)
            case ast.AugAssign(target, operation, given):
                value = evaluate(ast.BinOp(target, operation, given), self._known)
        self._known.pop(name, None)
        if value is not None:
            self._known[name] = value

    def _actions_of(self, node: ast.AST, here: Statement, when: When) -> Iterator[Action]:
        at: dict[str, Any] = {"statement": here, "when": when}
        match node:
            case ast.Import(aliases):
                yield from (Import(alias.name, **at) for alias in aliases)
            case ast.ImportFrom(module, aliases, level):
                names = tuple(alias.name for alias in aliases if alias.name != "*")
                yield Import(module or "", names, level, **at)
            case ast.Assign([ast.Subscript(table, key)], value) if last_name(table) == "environ":
                yield Setting(self._text(key), self._text(value), **at)
            case ast.Delete([ast.Subscript(table, key)]) if last_name(table) == "environ":
                yield Setting(self._text(key), is_removal=True, **at)
            case ast.Call(ast.Attribute(table, method)) if last_name(table) == "environ":
                yield from self._environ_call(method, node, at)
            case ast.Call() if (python := magic_as_python(node)) is not None:
                yield from self._magic(python, here, when)
            case ast.Call():
                yield from self._call(node, at)

    def _environ_call(self, method: str, call: ast.Call, at: dict[str, Any]) -> Iterator[Setting]:
        match method, call.args:
            case "setdefault", [key, value]:
                yield Setting(self._text(key), self._text(value), is_default=True, **at)
            case "pop", [key, *_]:
                yield Setting(self._text(key), is_removal=True, **at)
            case "update", [ast.Dict(keys, values)]:
                for name, value in zip(keys, values, strict=True):
                    yield Setting(self._text(name), self._text(value), **at)
            case "update", [_]:
                yield Setting(None, **at)
        if method == "update":
            yield from (Setting(each.arg, self._text(each.value), **at) for each in call.keywords)

    def _call(self, call: ast.Call, at: dict[str, Any]) -> Iterator[Action]:
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        match last_name(call.func), arguments:
            case (("import_module" | "__import__"), [name, *rest]):
                yield self._import_by_name(self._text(name), rest, at)
            case "setdlopenflags", [flags]:
                yield DlopenFlags(self._new_flags(flags), **at)
            case "putenv", [key, value]:
                yield Setting(self._text(key), self._text(value), **at)
            case (("insert" | "append"), [*_, entry]) if _is_sys_path(call.func):
                literals = (getattr(node, "value", None) for node in _expressions(ast.Expr(entry)))
                yield AddPath(tuple(text for text in literals if isinstance(text, str)), **at)
            case name, [path] if name in (RUN_FILE, "run_path") and (file := self._text(path)):
                yield RunFile(file, **at)
            case str(name), _:
                yield Call(name, **at)

    def _import_by_name(self, name: str | None, rest: list[ast.expr], at: dict[str, Any]) -> Import:
        if not name:
            return Import(None, **at)
        module = name.lstrip(".")
        level = len(name) - len(module)
        if level and rest and (package := self._text(rest[0])):
            return Import(f"{package.rsplit('.', level - 1)[0]}.{module}", **at)
        return Import(module, (), level, **at)

    def _new_flags(self, flags: ast.expr) -> int | None:
        """In a context manager they hold for lines that are somewhere else."""
        value = evaluate(flags, self._known)
        nodes = ast.walk(self._function) if self._function else ()
        if not isinstance(value, int) or any(isinstance(node, ast.Yield) for node in nodes):
            return None
        self._known[CURRENT_FLAGS] = value
        return value

    def _magic(self, python: str, here: Statement, when: When) -> Iterator[Action]:
        try:
            body = parse(python).body
        except (SyntaxError, ValueError):
            return
        for node in body:
            caught = When.CAUGHT if isinstance(node, ast.Try) else When.ALWAYS
            for inner in ast.walk(node):
                yield from self._actions_of(inner, here, when | caught)

    def _text(self, node: ast.AST | None) -> str | None:
        value = node and evaluate(node, self._known)
        return value if isinstance(value, str) and "\0" not in value else None


def _expressions(node: ast.AST) -> Iterator[ast.AST]:
    """Those of a statement, each after its parts, as they are evaluated."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt | ast.Lambda):
            yield from _expressions(child)
            yield child


def _is_sys_path(function: ast.expr) -> bool:
    return isinstance(function, ast.Attribute) and last_name(function.value) == "path"
