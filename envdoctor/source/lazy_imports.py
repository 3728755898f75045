"""Python 3.15's lazy imports (PEP 810), which take place where their name is first used."""

import ast
import os
from collections.abc import Collection, Iterator
from dataclasses import replace

from envdoctor.environment.variables import eager_imports
from envdoctor.model.environment import Interpreter
from envdoctor.source.actions import Import, Statement, When
from envdoctor.source.read_node import expressions


class LazyImports:
    """The lazy imports of one file, by the name that each binds."""

    def __init__(self, python: Interpreter) -> None:
        self._is_supported = tuple(map(int, python.minor_version.split("."))) >= (3, 15)
        self._are_all_lazy = bool(eager_imports(os.environ))
        self._by_name: dict[str, list[Import]] = {}

    @property
    def imports(self) -> tuple[Import, ...]:
        return tuple(action for actions in self._by_name.values() for action in actions)

    def defer(self, node: ast.stmt, here: Statement, when: When, listed: object) -> bool:
        """Keep a lazy import for later, and return whether `node` is one.

        `listed` is the value of the file's `__lazy_modules__`.
        """
        if not (bound := list(_bound_imports(node, here))):
            return False
        modules = [action.module for _, action in bound]
        is_listed = isinstance(listed, tuple) and all(module in listed for module in modules)
        is_implied = (self._are_all_lazy or is_listed) and self._may_be_lazy(here)
        if not is_implied and not getattr(node, "is_lazy", False):
            return False
        for name, action in bound:
            self._by_name.setdefault(name, []).append(replace(action, when=when))
        return True

    def used_by(
        self, node: ast.stmt, here: Statement, when: When, hidden: Collection[str]
    ) -> Iterator[Import]:
        """Yield the imports that this statement sets off. `hidden` names are local ones."""
        if not self._by_name:
            return
        parts = list(expressions(node))
        notes = [getattr(part, "annotation", None) for part in (node, *parts)]
        notes.append(getattr(node, "returns", None))
        unevaluated = {part for note in notes if note for part in ast.walk(note)}
        for part in parts:
            match part:
                case ast.Name(name, ast.Load()) if part not in unevaluated and name not in hidden:
                    for action in self._by_name.get(name, ()):
                        yield replace(action, statement=here, when=when | action.when)

    def _may_be_lazy(self, here: Statement) -> bool:
        """Return whether it is outside every function, class and `try`, where none is lazy."""
        blocks = [here.node, *(outer.node for outer, _ in here.arms)]
        is_enclosed = any(isinstance(node, ast.Try | ast.TryStar | ast.ClassDef) for node in blocks)
        return self._is_supported and not here.function and not is_enclosed


def _bound_imports(node: ast.stmt, here: Statement) -> Iterator[tuple[str, Import]]:
    """Yield each name that an import statement binds, with the import behind it."""
    match node:
        case ast.Import(aliases):
            for alias in aliases:
                name = alias.asname or alias.name.partition(".")[0]
                yield name, Import(alias.name, statement=here)
        case ast.ImportFrom(module, aliases, level) if aliases[0].name != "*":
            for alias in aliases:
                name = alias.asname or alias.name
                yield name, Import(module or "", (alias.name,), level, statement=here)
