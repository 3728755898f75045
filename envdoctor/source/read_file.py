"""Read a script or notebook as its actions. It is never run."""

import ast
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from envdoctor.model.environment import Interpreter
from envdoctor.source.actions import (
    Action,
    Call,
    DlopenFlags,
    Outline,
    Statement,
    When,
    WithBlock,
)
from envdoctor.source.constants import (
    CURRENT_FLAGS,
    Value,
    evaluate,
    is_about_the_platform,
    last_name,
)
from envdoctor.source.lazy_imports import LazyImports
from envdoctor.source.notebook import cells_as_python, cells_in, is_notebook
from envdoctor.source.parse import Invalid, parse_sources
from envdoctor.source.read_node import NodeReader, expressions, first_yield
from envdoctor.storage import read_bytes

MOST_ROUNDS = 50  # of a loop over literals, which is read once for each
_LINE_END = re.compile(r"\r\n?|\n")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def read_outlines(files: Sequence[Path], python: Interpreter) -> dict[Path, Outline | Invalid]:
    contents = {file: read_bytes(file) for file in files}
    sources = _sources_in(contents, python)
    # One call parses them all, since each call starts a process.
    every_source = [source for cells in sources.values() for source in cells.values()]
    trees = iter(parse_sources(python, every_source))
    outlines = {}
    for file, cells in sources.items():
        parsed = [(number, source, next(trees)) for number, source in cells.items()]
        outlines[file] = _outline(file, contents[file], parsed, python)
    return outlines


def _sources_in(
    contents: Mapping[Path, bytes], python: Interpreter
) -> dict[Path, dict[int, bytes | str]]:
    """Return each file's Python by the number of its cell, which is 0 outside a notebook."""
    notebooks = {file: cells_in(data, file) for file, data in contents.items() if is_notebook(file)}
    every_cell = [cell for cells in notebooks.values() for cell in cells.values()]
    converted = iter(cells_as_python(every_cell, python))
    sources: dict[Path, dict[int, bytes | str]] = {file: {0: contents[file]} for file in contents}
    for file, cells in notebooks.items():
        sources[file] = {number: next(converted) for number in cells}
    return sources


def _outline(
    file: Path,
    data: bytes,
    cells: Sequence[tuple[int, bytes | str, ast.Module | Invalid]],
    python: Interpreter,
) -> Outline | Invalid:
    reader, invalid = _Reader(LazyImports(python)), []
    try:
        for cell, source, tree in cells:
            if isinstance(tree, ast.Module):
                reader.read(cell, source, tree)
            elif cell:
                invalid.append(cell)
            else:
                return tree
        return reader.finish(file, data, tuple(invalid))
    except RecursionError:
        return Invalid(0, "it is nested too deeply")


class _Reader:
    def __init__(self, lazy: LazyImports) -> None:
        self._lazy = lazy
        self._parameters: set[str] = set()  # of the function that is being read
        # With these empty, f"{__package__}.video" reads as the relative name that it is.
        self._known: dict[str, Value] = {"__package__": "", CURRENT_FLAGS: os.RTLD_NOW}
        self._imported: dict[str, str] = {}  # each name: the package that it came from
        self._renamed: dict[str, str] = {}  # by `from a import b as c`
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

    def finish(self, file: Path, data: bytes, invalid_cells: tuple[int, ...]) -> Outline:
        """Read the functions, which see what the whole module assigned, and return the outline."""
        actions, at_the_end = tuple(self._actions), self._known
        functions: dict[str, tuple[Action, ...]] = {}
        while self._unread:
            self._function = function = next(iter(self._unread))
            name, self._cell = self._unread.pop(function)
            parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
            self._known = {n: value for n, value in at_the_end.items() if n not in parameters}
            self._actions, self._parameters = [], parameters
            is_deferred = first_yield(function) and not function.decorator_list
            self._body(function.body, None, When.GUESSED if is_deferred else When.ALWAYS)
            functions[name] = (*functions.get(name, ()), *self._actions)
        listed = at_the_end.get("__all__")
        exported = tuple(map(str, listed)) if isinstance(listed, tuple) else ()
        statements = tuple(
            sorted(self._statements.values(), key=lambda statement: statement.position)
        )
        return Outline(
            file=file,
            source=data,
            actions=actions,
            functions=functions,
            statements=statements,
            has_main_block=self._has_main_block,
            invalid_cells=invalid_cells,
            exported=exported,
            lazy_imports=self._lazy.imports,
        )

    def _body(
        self, body: Sequence[ast.stmt], outer: Statement | None, when: When, arm: int = 0
    ) -> None:
        latest = outer
        for node in body:
            latest = self._starting_its_line(node, outer, arm) or latest
            # In `def f(): import a`, the function's own statement stands for the import.
            if here := latest or (self._function and self._statements[self._function]):
                self._actions += self._lazy.used_by(node, here, when, self._parameters)
            if isinstance(node, _Function):
                self._unread[node] = node.name, self._cell
                if latest:
                    decorators = filter(None, map(last_name, node.decorator_list))
                    self._actions += [
                        Call(name, statement=latest, when=when) for name in decorators
                    ]
            elif here:
                self._statement(node, here, when)

    def _starting_its_line(
        self, node: ast.stmt, outer: Statement | None, arm: int
    ) -> Statement | None:
        line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        row = self._rows[self._cell][line - 1]
        is_first = node.col_offset <= len(row) - len(row.lstrip())
        if not is_first or re.match(r"\s*elif\b", row):
            return None
        made = Statement(node, self._cell, line, self._function, outer, arm)
        return self._statements.setdefault(node, made)

    def _statement(self, node: ast.stmt, here: Statement, when: When) -> None:
        match node:
            case ast.If():
                self._branch(node, here, when)
            case ast.Try(body, handlers, orelse, finalbody):
                caught = When.CAUGHT if handlers else When.ALWAYS
                self._body([*body, *orelse], here, when | caught)
                for arm, handler in enumerate(handlers, 1):
                    self._body(handler.body, here, when | When.CONDITIONAL, arm)
                self._body(finalbody, here, when)
            case ast.For(ast.Name(name), items) if rounds := self._rounds(items):
                self._is_unrolling = True
                for value in rounds:
                    self._known[name] = value
                    self._body(node.body, here, when)
                self._is_unrolling = False
            case ast.Match(cases=cases):
                for arm, case in enumerate(cases):
                    self._body(case.body, here, when | When.CONDITIONAL, arm)
            case ast.With(body=body):
                self._actions.append(WithBlock(is_start=True, statement=here, when=when))
                self._simple(node, here, when)
                self._body(body, here, when)
                self._actions.append(WithBlock(is_start=False, statement=here, when=when))
            case ast.ClassDef(name, body=body):
                self._body(body, here, when)
                for method in body:
                    if isinstance(method, _Function) and method.name == "__init__":
                        self._unread[method] = name, self._cell
            case _:
                self._simple(node, here, when)
                self._body([*getattr(node, "body", ()), *getattr(node, "orelse", ())], here, when)

    def _rounds(self, items: ast.expr) -> tuple[Any, ...]:
        """Return the values to unroll a loop over. Empty for a loop within one that is unrolled."""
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
            case test if (
                is_about_the_platform(test) and (holds := evaluate(test, self._known)) is not None
            ):
                self._body(node.body if holds else node.orelse, here, when)
            case _:
                self._simple(node, here, when)
                self._body(node.body, here, when | When.CONDITIONAL)
                self._body(node.orelse, here, when | When.CONDITIONAL, arm=1)

    def _simple(self, node: ast.stmt, here: Statement, when: When) -> None:
        """Read a statement, without the statements that are nested in it."""
        self._note_imported_names(node)
        if self._lazy.defer(node, here, when, self._known.get("__lazy_modules__")):
            return
        inner = list(expressions(node))
        for part in inner:
            if isinstance(part, ast.Name):
                part.id = self._renamed.get(part.id, part.id)
        for part in (*inner, node):
            self._actions += NodeReader(self._known, self._imported, here, when).actions(part)
        match self._actions:
            case [*_, DlopenFlags(int(flags))]:
                self._known[CURRENT_FLAGS] = flags
        for part in inner:
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                self._assign(part.id, node)

    def _note_imported_names(self, node: ast.stmt) -> None:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            return
        for alias in node.names:
            module = alias.name
            if isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                if alias.asname:
                    self._renamed[alias.asname] = alias.name
                    self._imported[alias.name] = module.partition(".")[0]
            self._imported[alias.asname or alias.name.partition(".")[0]] = module.partition(".")[0]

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
