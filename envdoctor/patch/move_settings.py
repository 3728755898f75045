"""The project's own settings that must move above a guard, so that it still comes after them."""

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from envdoctor.changes.guard import Guard
from envdoctor.environment.secrets import is_secret
from envdoctor.graph import leading_to
from envdoctor.source.actions import Action, Call, Import, Setting, Statement
from envdoctor.source.follow import describe_place
from envdoctor.source.project import Project

_IMPORTS = (ast.Import, ast.ImportFrom)


class CannotPlace(Exception):
    """A guard would change what the program does. The message says how."""


@dataclass(frozen=True)
class MovedSettings:
    statements: tuple[Statement, ...] = ()
    modules: tuple[str, ...] = ()  # imported again, where one statement has them and the package


@dataclass(frozen=True)
class Variables:
    read: frozenset[str] = frozenset()  # set by the project, and read by what the guard loads
    may_move: bool = False
    checked_files: frozenset[Path] = frozenset()  # which the command runs


def runs_at_import(action: Action) -> bool:
    return not action.statement.function


class SettingMover:
    def __init__(self, guard: Guard, project: Project, variables: Variables) -> None:
        self._guard, self._project, self._variables = guard, project, variables
        outlines = project.outlines.values()
        self._setting_functions: set[str] = set()  # those that set a variable that the guard reads
        self._mixed_functions: set[str] = set()  # those that do anything but set variables
        for outline in outlines:
            for name, body in outline.functions.items():
                if any(map(self._is_setting, body)):
                    self._setting_functions.add(name)
                if not all(map(_only_sets, body)):
                    self._mixed_functions.add(name)
        setters = [
            outline.file for outline in outlines if any(map(self._sets_by_itself, outline.actions))
        ]
        self._setting_modules = leading_to(setters, project.edges(runs_at_import))

    @property
    def has_settings(self) -> bool:
        return bool(self._variables.read or self._setting_modules or self._setting_functions)

    def moved_for(
        self, site: Action, scope: Sequence[Action], file: Path, triggering: Collection[Path]
    ) -> MovedSettings:
        """Return the settings that must move above a guard at `site`, or raise CannotPlace.

        `scope` holds the actions of the site's function or module, in order. A module in
        `triggering` imports the guard's package itself, and so has its own guard.
        """
        index = scope.index(site)
        moved: dict[Statement, None] = {}
        for action in scope[index:]:
            # What is set after the project's own import of the package never reached it.
            if isinstance(action, Import) and self._imports_as_the_guard(action):
                break
            if action is site or not self._sets(action, triggering):
                continue
            if self._can_move(action, site.statement, list(moved), scope, file):
                moved[action.statement.outermost] = None
            elif not self._is_left_to_the_trial(action, file):
                raise CannotPlace(_reason(action, file))
        beside = (action for action in scope[:index] if action.statement is site.statement)
        modules = [_module_of(action, file) for action in beside if self._sets(action, triggering)]
        return MovedSettings(tuple(moved), tuple(modules))

    def _imports_as_the_guard(self, action: Import) -> bool:
        return bool(action.package) and action.package == self._guard.imported_package

    def _is_setting(self, action: Action) -> bool:
        """Return whether it may set a variable that the guard reads, as a computed name may."""
        if not isinstance(action, Setting) or not self._guard.loads_early:
            return False
        return action.name is None or action.name in self._variables.read

    def _sets_by_itself(self, action: Action) -> bool:
        is_call = isinstance(action, Call) and action.name in self._setting_functions
        return is_call or self._is_setting(action)

    def _sets(self, action: Action, triggering: Collection[Path]) -> bool:
        if not isinstance(action, Import):
            return self._sets_by_itself(action)
        modules = set(self._project.own_imports.get(action, ()))
        return bool(modules & self._setting_modules) and modules.isdisjoint(triggering)

    def _is_left_to_the_trial(self, action: Action, file: Path) -> bool:
        """Return whether the source does not name the variable, and a trial runs this file."""
        is_named = isinstance(action, Setting) and action.name is not None
        return file in self._variables.checked_files and not is_named

    def _can_move(
        self,
        action: Action,
        site: Statement,
        moved: Sequence[Statement],
        scope: Sequence[Action],
        file: Path,
    ) -> bool:
        """Return whether it only sets variables, and passes only imports that it does not use."""
        statement = action.statement.outermost
        has_end = bool(getattr(statement.node, "end_lineno", None))  # since Python 3.8
        if not self._variables.may_move or site.outer or statement is site or not has_end:
            return False
        passed = [
            between.node
            for between in self._project.outlines[file].statements
            if site.position <= between.position < statement.position
            and between.function is site.function
            and not between.outer
            and between not in moved
        ]
        if not all(isinstance(node, _IMPORTS) for node in passed):
            return False
        if isinstance(statement.node, _IMPORTS):
            return True
        inside = (other for other in scope if other.statement.outermost is statement)
        used = _names_in(statement.node) - {"os"}
        is_independent = not any(used & _names_in(node) for node in passed)
        return is_independent and all(map(self._does_nothing_else, inside))

    def _does_nothing_else(self, action: Action) -> bool:
        """Return whether it only sets a variable, and no secret, since the patch is printed."""
        if isinstance(action, Call):
            return action.name in self._setting_functions - self._mixed_functions
        return isinstance(action, Setting) and not is_secret(action.name or "")


def _only_sets(action: Action) -> bool:
    return isinstance(action, Setting) or (isinstance(action, Import) and action.module == "os")


def _module_of(action: Action, file: Path) -> str:
    if isinstance(action, Import) and action.module and action.package and not action.names:
        return action.module
    raise CannotPlace(_reason(action, file))


def _reason(action: Action, file: Path) -> str:
    return f"it would come before the setting at {describe_place(action, file)}"


def _names_in(node: ast.AST) -> set[str]:
    """Return the names that it binds or uses."""
    names = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            names.add(part.id)
        elif isinstance(part, ast.alias):
            names |= {part.asname or part.name, part.name.partition(".")[0]}
    return names
