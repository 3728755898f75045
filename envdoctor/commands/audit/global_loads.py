"""Which of its libraries a package loads with RTLD_GLOBAL, judging by its Python source."""

import ast
import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envdoctor.commands.audit.bundled_projects import global_load_markers
from envdoctor.commands.audit.package import Package
from envdoctor.elf.names import stem
from envdoctor.source.parse import parse_here

FLAG = "RTLD_GLOBAL"
MOST_SOURCE_BYTES = 2 * 1000**2  # a larger module is generated data, and slow to parse
_NOT_IMPORTED = re.compile(r"(^|/)(tests?|testing|examples?|docs?)/|(^|/)test_[^/]*$")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class _Statement:
    """A call or an import, and the function that it stands in."""

    node: ast.Call | ast.Import | ast.ImportFrom
    function: ast.AST | None


def global_loads(package: Package) -> Mapping[str, str]:
    """Return, for each such library, the place in the source that loads it, as `file:line`."""
    places: dict[str, str] = {}
    for file, source in _sources(package):
        for line, loaded in _loads_in(source, file, package):
            for library in package.with_dependencies(loaded):
                places.setdefault(library, f"{file}:{line}")
    return places


def _sources(package: Package) -> Iterator[tuple[str, str]]:
    if not package.libraries:
        return
    for file in sorted(package.distribution.files):
        path = Path(package.distribution.root, file)
        with contextlib.suppress(OSError):
            is_module = file.endswith(".py") and not _NOT_IMPORTED.search(file)
            if is_module and path.stat().st_size <= MOST_SOURCE_BYTES:
                yield file, path.read_text(encoding="utf-8-sig", errors="replace")


def _loads_in(source: str, file: str, package: Package) -> Iterator[tuple[int, list[str]]]:
    for marker in global_load_markers():
        if line := _line_of(rf"^{marker}\b", source):
            yield line, _opened_by_path(package)
    if FLAG not in source:
        return
    if not (tree := parse_here(source)):  # newer syntax than ours, so the text must do
        if line := _line_of(rf"^[^#\n]*(CDLL|dlopen)[^#\n]*{FLAG}", source):
            yield line, _opened_by_path(package) or list(package.extensions.values())
        return
    flags, statements = _names_of_flag(tree), list(_statements(tree))
    for statement in statements:
        if isinstance(statement.node, ast.Call) and flags & _words(statement.node):
            if _sets_flags(statement):
                yield statement.node.lineno, _imported_after(statement, statements, file, package)
            elif re.search(r"(?i)dll|dlopen|load", ast.unparse(statement.node.func)):
                yield statement.node.lineno, _opened_by(statement.node, tree, package)


def _line_of(pattern: str, source: str) -> int | None:
    if found := re.search(pattern, source, re.MULTILINE):
        return source.count("\n", 0, found.start()) + 1
    return None


def _statements(tree: ast.Module) -> Iterator[_Statement]:
    """Yield the calls and imports in source order, without those that a variable must turn on."""
    stack: list[tuple[ast.AST, ast.AST | None]] = [(tree, None)]
    while stack:
        node, function = stack.pop()
        if isinstance(node, ast.Call | ast.Import | ast.ImportFrom):
            yield _Statement(node, function)
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.If) and _is_opt_in(node.test):
            children = list(node.orelse)
        if isinstance(node, _FUNCTIONS):
            function = node
        stack += ((child, function) for child in reversed(children))


def _is_opt_in(test: ast.expr) -> bool:
    is_negated = any(isinstance(part, ast.Not | ast.NotIn | ast.NotEq) for part in ast.walk(test))
    is_absence = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Is)
    for part in ast.walk(test):
        if isinstance(part, ast.BoolOp):
            return any(map(_is_opt_in, part.values))
    return bool(_words(test) & {"environ", "getenv"}) and not is_negated and not is_absence


def _words(node: ast.AST) -> set[str]:
    """Return the names, attributes and strings in a node."""
    words = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            words.add(part.id)
        elif isinstance(part, ast.Attribute):
            words.add(part.attr)
        elif isinstance(part, ast.Constant) and isinstance(part.value, str):
            words.add(part.value)
    return words


def _names_of_flag(tree: ast.Module) -> set[str]:
    """Return RTLD_GLOBAL, and the variables that are given it, as in `mode |= os.RTLD_GLOBAL`."""
    names = {FLAG}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AugAssign) and not _is_load(node.value):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if names & _words(node.value):
                names |= {target.id for target in targets if isinstance(target, ast.Name)}
    return names


def _is_load(value: ast.expr) -> bool:
    return isinstance(value, ast.Call) and "getattr" not in _words(value.func)


def _sets_flags(statement: _Statement) -> bool:
    node = statement.node
    return isinstance(node, ast.Call) and "setdlopenflags" in _words(node.func)


def _imported_after(
    call: _Statement, statements: Sequence[_Statement], file: str, package: Package
) -> list[str]:
    """Return the extensions that are imported before the flags are set again."""
    found: list[str] = []
    for statement in statements[statements.index(call) + 1 :]:
        if _sets_flags(statement) and found:
            break
        if not isinstance(statement.node, ast.Call) and statement.function in (None, call.function):
            modules = _modules(statement.node, file)
            found += (package.extensions[name] for name in modules if name in package.extensions)
    if found or call.function:
        return found
    return list(package.extensions.values())  # a module of its own imports them


def _modules(node: ast.Import | ast.ImportFrom, file: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    parents = file.split("/")[: -node.level] if node.level else []
    base = ".".join(filter(None, (*parents, node.module)))
    return [base, *(f"{base}.{alias.name}" for alias in node.names)]


def _opened_by(call: ast.Call, tree: ast.Module, package: Package) -> list[str]:
    """Return the libraries that the call names, else that its file names, else any it can open."""
    if named := _named_in(call, list(package.libraries)):
        return named
    if any(
        isinstance(argument, ast.Constant) and isinstance(argument.value, str)
        for argument in call.args
    ):
        return []  # a library of the system
    return _named_in(tree, _plain_libraries(package)) or _opened_by_path(package)


def _named_in(node: ast.AST, files: Sequence[str]) -> list[str]:
    short = (word for word in _words(node) if " " not in word)  # not a message or a docstring
    names = {stem(os.path.basename(word)) for word in short}
    return [file for file in files if stem(file) in names]


def _opened_by_path(package: Package) -> list[str]:
    """Return the libraries that neither Python nor another library loads, so the source must."""
    others = _plain_libraries(package)
    return [file for file in others if package.name_of(file) not in package.needed]


def _plain_libraries(package: Package) -> list[str]:
    return [file for file in package.libraries if file not in package.extensions.values()]
