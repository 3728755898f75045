"""The actions of one node of a syntax tree, without those of the nodes within it."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from envdoctor.source.actions import (
    Action,
    AddPath,
    Call,
    DlopenFlags,
    Import,
    RunFile,
    Setting,
    Statement,
    Store,
    When,
)
from envdoctor.source.constants import Value, evaluate, last_name
from envdoctor.source.notebook import RUN_FILE, magic_as_python
from envdoctor.source.parse import parse_here


class NodeReader:
    def __init__(
        self, known: Mapping[str, Value], imported: Mapping[str, str], here: Statement, when: When
    ) -> None:
        """Take the `known` values of names, and the package that each was `imported` from."""
        self._known, self._imported, self._here, self._when = known, imported, here, when
        self._at: dict[str, Any] = {"statement": here, "when": when}

    def actions(self, node: ast.AST) -> Iterator[Action]:
        match node:
            case ast.Import(aliases):
                yield from (Import(alias.name, **self._at) for alias in aliases)
            case ast.ImportFrom(module, aliases, level):
                names = tuple(alias.name for alias in aliases if alias.name != "*")
                yield Import(module or "", names, level, is_star=not names, **self._at)
            case ast.Assign([ast.Subscript(table, key)], value) if last_name(table) == "environ":
                yield self._setting(key, value)
            case ast.Delete([ast.Subscript(table, key)]) if last_name(table) == "environ":
                yield Setting(self._text(key), is_removal=True, **self._at)
            case ast.AugAssign(table, _, value) if last_name(table) == "environ":
                yield from self._settings_in(value)
            case ast.Call(ast.Attribute(table, method)) if last_name(table) == "environ":
                yield from self._environ_call(method, node)
            case ast.Call() if (python := magic_as_python(node)) is not None:
                yield from self._magic(python)
            case ast.Call():
                yield from self._call(node)
            case ast.Attribute(owner, ctx=ctx) | ast.Subscript(owner, ctx=ctx):
                is_environ = "environ" in (last_name(owner), last_name(node))
                if not isinstance(ctx, ast.Load) and not is_environ:
                    yield Store(self._imported.get(_first_name(owner)), **self._at)

    def _setting(self, key: ast.AST | None, value: ast.AST) -> Setting:
        return Setting(self._text(key), self._text(value), **self._at)

    def _settings_in(self, table: ast.expr) -> Iterator[Setting]:
        if isinstance(table, ast.Dict):
            yield from map(self._setting, table.keys, table.values)
        else:
            yield Setting(None, **self._at)

    def _environ_call(self, method: str, call: ast.Call) -> Iterator[Setting]:
        match method, call.args:
            case "setdefault", [key, value]:
                yield Setting(self._text(key), self._text(value), is_default=True, **self._at)
            case "pop", [key, *_]:
                yield Setting(self._text(key), is_removal=True, **self._at)
            case "update", tables:
                for table in tables:
                    yield from self._settings_in(table)
                for keyword in call.keywords:
                    yield Setting(keyword.arg, self._text(keyword.value), **self._at)

    def _call(self, call: ast.Call) -> Iterator[Action]:
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        match last_name(call.func), arguments:
            case (("import_module" | "__import__"), [name, *rest]):
                yield self._import_by_name(self._text(name), rest)
            case "setdlopenflags", [flags]:
                yield from self._flags(flags)
            case "importorskip", [name, *_]:
                yield replace(self._import_by_name(self._text(name), []), when=When.CAUGHT)
            case "load_dotenv", _:
                yield Setting(None, **self._at)
            case "putenv", [key, value]:
                yield self._setting(key, value)
            case (("insert" | "append"), [*_, entry]) if _is_sys_path(call.func):
                yield AddPath(_string_literals(entry), **self._at)
            case name, [path] if name in (RUN_FILE, "run_path") and (file := self._text(path)):
                yield RunFile(file, **self._at)
            case str(name), _:
                first = _first_name(call.func)
                is_method = isinstance(call.func, ast.Attribute) and first not in self._imported
                yield Call(name, self._imported.get(first), is_method, **self._at)

    def _import_by_name(self, name: str | None, rest: list[ast.expr]) -> Import:
        if not name:
            return Import(None, **self._at)
        module = name.lstrip(".")
        level = len(name) - len(module)
        if level and rest and (package := self._text(rest[0])):
            return Import(f"{package.rsplit('.', level - 1)[0]}.{module}", **self._at)
        return Import(module, level=level, **self._at)

    def _flags(self, flags: ast.expr) -> Iterator[DlopenFlags]:
        """Yield the change to the flags, unless a context manager makes it after its `yield`."""
        yield_line = first_yield(self._here.function)
        if yield_line and self._here.line >= yield_line:
            return
        value = evaluate(flags, self._known)
        bits = value if isinstance(value, int) else None
        yield DlopenFlags(bits, is_temporary=bool(yield_line), **self._at)

    def _magic(self, python: str) -> Iterator[Action]:
        if not (tree := parse_here(python)):
            return
        for node in tree.body:
            when = self._when | When.CAUGHT if isinstance(node, ast.Try) else self._when
            reader = NodeReader(self._known, self._imported, self._here, when)
            for inner in ast.walk(node):
                yield from reader.actions(inner)

    def _text(self, node: ast.AST | None) -> str | None:
        if node is None:
            return None
        value = evaluate(node, self._known)
        if isinstance(value, str) and "\0" not in value:
            return value
        return None


def expressions(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the expressions of a statement, each after its parts, in the order of evaluation."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt | ast.Lambda):
            yield from expressions(child)
            yield child


def first_yield(function: ast.AST | None) -> int | None:
    """Return the line of the first `yield`, if the function is a generator."""
    nodes = ast.walk(function) if function else ()
    return min((node.lineno for node in nodes if isinstance(node, ast.Yield)), default=None)


def _string_literals(expression: ast.expr) -> tuple[str, ...]:
    nodes = expressions(ast.Expr(expression))
    values = [node.value for node in nodes if isinstance(node, ast.Constant)]
    return tuple(value for value in values if isinstance(value, str))


def _first_name(node: ast.AST) -> str:
    """Return `a` for `a.b.c`, and "" where that is not a name."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _is_sys_path(function: ast.expr) -> bool:
    return isinstance(function, ast.Attribute) and last_name(function.value) == "path"
