"""A change as a guard: a block of code to run just before a package is first imported.

A patch and the start-up hook both get their lines from here.
"""

import ast
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from envdoctor.changes.code import HARMLESS_LIBRARY, Wrap, first_line, wrap_of
from envdoctor.model.change import (
    Change,
    Control,
    DeepBind,
    ImportFirst,
    LoadFirst,
    OnImport,
    Restore,
    SetVariable,
)
from envdoctor.source.names import literal, parse

INDENT = "    "


@dataclass(frozen=True)
class Guard:
    packages: frozenset[str]
    modules: tuple[str, ...] = ()  # the standard ones that its statements use
    before: tuple[str, ...] = ()
    imported: str | None = None
    after: tuple[str, ...] = ()
    library: str | None = None  # that it loads by hand
    is_optional: bool = False  # its import may fail, on a machine that lacks the package
    comment: str = ""  # that goes above it in a patch

    @property
    def imported_package(self) -> str:
        """Return the package that it imports, or ""."""
        return (self.imported or "").partition(".")[0]

    @property
    def loads_early(self) -> bool:
        """Return whether it loads something other than the package that it stands before."""
        return bool(self.imported or self.library) and self.imported_package not in self.packages

    @property
    def only_imports(self) -> bool:
        return not self.before and not self.after

    def code(self, at_hand: Collection[str] = (), is_name_taken: bool = False) -> list[str]:
        """Return its lines. `at_hand` are the modules that the file has imported already.

        Statements go inside `try` or `with`, after which linters still allow imports.
        """
        rows = [f"import {module}" for module in sorted(self.modules) if module not in at_hand]
        if rows:
            rows.append("")
        statements = list(self.before)
        if self.imported:
            statement = f"import {self.imported}"
            if is_name_taken:
                statement += f" as _{self.imported.replace('.', '_')}"
            statements.append(f"{statement}  # noqa: F401")
        if self.after:
            return [*rows, "try:", *_indented(statements), "finally:", *_indented(self.after)]
        if self.is_optional:
            return ["try:", *_indented(statements), "except ImportError:", f"{INDENT}pass"]
        if self.library:  # on a machine that lacks the library, the program goes on as it did
            return [*rows, "with contextlib.suppress(OSError):", *_indented(statements)]
        return [*rows, *statements]


def guards_of(changes: Iterable[Change], prefix: str) -> list[Guard]:
    """Return the changes' guards. None spells out `prefix`, the environment's folder."""
    guards = []
    for change in changes:
        match change:
            case OnImport():
                guards.append(guard_of(change, prefix))
            case Control(OnImport() as treatment):
                guards.append(_control_of(treatment, prefix))
    return guards


def guard_of(aimed: OnImport, prefix: str) -> Guard:
    match change := aimed.change:
        case ImportFirst(module):
            return Guard(aimed.packages, imported=module)
        case SetVariable():
            return _setting(change, aimed.packages, prefix)
        case LoadFirst():
            wrap = Wrap((first_line(change) or "",))
        case Restore(str(name)):
            wrap = _restore_variable(name)
        case _:
            wrap = wrap_of(change, {})
    guard = _from_lines(aimed.packages, wrap)
    if guard.after:
        return replace(guard, imported=aimed.module)
    return _portable(replace(guard, library=_library_of(change)), prefix)


def _control_of(aimed: OnImport, prefix: str) -> Guard:
    """Return the same statements around no import, or with a harmless library."""
    guard = guard_of(aimed, prefix)
    if guard.library:
        return replace(guard, before=(f"ctypes.CDLL({literal(HARMLESS_LIBRARY)})",))
    return replace(guard, imported="sys")


def _setting(change: SetVariable, packages: frozenset[str], prefix: str) -> Guard:
    key, value = literal(change.name), change.value
    if value is None:
        return Guard(packages, ("os",), before=(f"os.environ.pop({key}, None)",))
    if value.startswith(f"{prefix}/"):
        inside = f"sys.prefix + {literal(value.removeprefix(prefix))}"
        return Guard(packages, ("os", "sys"), before=(f"os.environ[{key}] = {inside}",))
    return Guard(packages, ("os",), before=(f"os.environ[{key}] = {literal(value)}",))


def _restore_variable(name: str) -> Wrap:
    """Return lines that put the variable back, whether or not it was set before."""
    key = literal(name)
    return Wrap(
        (f"import os; _saved = os.environ.get({key})",),
        (
            f'os.environ[{key}] = _saved or ""',
            f"if _saved is None:\n{INDENT}del os.environ[{key}]",
        ),
    )


def _from_lines(packages: frozenset[str], wrap: Wrap) -> Guard:
    """Return a script's lines as a guard, one statement to a row and its imports apart."""
    # With nothing to undo afterwards, `Guard.code` puts the statements in `contextlib.suppress`.
    modules: list[str] = [] if wrap.after else ["contextlib"]

    def statements(lines: Sequence[str]) -> tuple[str, ...]:
        rows = []
        for line in lines:
            for node in parse(line).body:
                if isinstance(node, ast.Import):
                    modules.extend(alias.name for alias in node.names)
                else:
                    rows += (ast.get_source_segment(line, node) or "").split("\n")
        return tuple(rows)

    before, after = statements(wrap.before), statements(wrap.after)
    return Guard(packages, tuple(dict.fromkeys(modules)), before=before, after=after)


def _library_of(change: Change) -> str | None:
    match change:
        case LoadFirst(path=path) | DeepBind(root=path):
            return path
    return None


def _portable(guard: Guard, prefix: str) -> Guard:
    """Name a library of the environment from `sys.prefix`, so the guard works elsewhere too."""
    path = guard.library
    if not path or not path.startswith(prefix + "/") or literal(path) not in guard.before[0]:
        return guard
    inside = f"sys.prefix + {literal(path.removeprefix(prefix))}"
    before = tuple(row.replace(literal(path), inside) for row in guard.before)
    return replace(guard, modules=(*guard.modules, "sys"), before=before)


def _indented(rows: Iterable[str]) -> list[str]:
    return [INDENT + row for row in rows]
