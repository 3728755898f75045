"""What a line of Python imports, defines and uses, without running it."""

import ast
import builtins
import functools
import json
import keyword
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from envdoctor.environment.c_locale import portable
from envdoctor.storage import read_or_empty

_STAR = "*"
_IMPORTED = re.compile(r"(?m)^\s*(?:from|import)\s+(\w+)")


@dataclass(frozen=True)
class Names:
    imports: tuple[str, ...] = ()
    module: str | None = None  # set if the line does nothing but import it
    only_imports: bool = False
    defines: frozenset[str] = frozenset()
    uses: frozenset[str] = frozenset()


def parse(source: str | bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


@functools.cache
def names_in(line: str) -> Names:
    try:
        body = parse(line).body
    except (SyntaxError, ValueError, RecursionError):  # the target's Python may be newer than ours
        return Names()
    imports: list[str] = []
    defines: set[str] = set()
    uses: set[str] = set()
    for statement in body:
        bound, loaded = _bound_and_loaded(statement)
        if not isinstance(statement, ast.Assign | ast.AugAssign):
            loaded -= bound  # a loop or a function uses what it binds, but `x = x + 1` needs an x
        uses |= loaded - defines
        defines |= bound
        for node in ast.walk(statement):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imports += imported(node)
    only_imports = bool(body) and all(isinstance(s, ast.Import | ast.ImportFrom) for s in body)
    module = imports[0] if only_imports and len(imports) == 1 else None
    return Names(tuple(imports), module, only_imports, frozenset(defines), frozenset(uses))


def _bound_and_loaded(statement: ast.stmt) -> tuple[set[str], set[str]]:
    bound: set[str] = set()
    loaded: set[str] = set()
    for node in ast.walk(statement):
        match node:
            case ast.Name(name, ast.Store()):
                bound.add(name)
            case ast.Name(name) | ast.AugAssign(ast.Name(name)):
                loaded.add(name)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                bound.add(name)
            case ast.Import() | ast.ImportFrom():
                bound |= {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    return bound, loaded


def imported(node: ast.Import | ast.ImportFrom) -> list[str]:
    """Return the modules that the statement imports.

    `from a import b` gives `a.b`, which may turn out to be a name in `a` and no module.
    """
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    base = node.module or ""
    return [base if alias.name == _STAR else f"{base}.{alias.name}" for alias in node.names]


def prerequisites(lines: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return, for each line, the others that must run before it for its names to be defined."""

    def definers(line: str) -> list[str]:
        found = []
        for name in names_in(line).uses:
            others = [other for other in lines if other != line]
            named = [other for other in others if name in names_in(other).defines]
            if not named and not hasattr(builtins, name):
                named = [other for other in others if _STAR in names_in(other).defines]
            earlier = [other for other in named if lines.index(other) < lines.index(line)]
            found += earlier or named
        return sorted(set(found), key=lines.index)

    direct = {line: definers(line) for line in lines}

    def collect(line: str, seen: set[str]) -> list[str]:
        ordered = []
        for other in direct[line]:
            if other not in seen:
                seen.add(other)
                ordered += [*collect(other, seen), other]
        return ordered

    return {line: tuple(collect(line, {line})) for line in lines}


def literal(text: str) -> str:
    """Quote a path or a variable in double quotes, which read better in a shell command."""
    text = portable(text)
    if text.isprintable():
        return json.dumps(text, ensure_ascii=False)
    return ascii(text)


def label(line: str) -> str:
    """Return `torch` for `import torch`, and any other line as it is."""
    module = names_in(line).module
    return module if module and line == f"import {module}" else line


def is_module_name(name: str) -> bool:
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in name.split("."))


def imported_in(file: str) -> list[str]:
    """Return the top-level modules that a source file imports, whichever Python it is for."""
    return list(dict.fromkeys(_IMPORTED.findall(read_or_empty(file))))
