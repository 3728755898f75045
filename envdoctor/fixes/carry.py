"""The project's own settings that must go ahead of a guard, so that it still comes after them."""

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from envdoctor.fixes.guard import Guard
from envdoctor.workload.actions import Action, Call, Import, Setting, Statement
from envdoctor.workload.project import Project, leading_to
from envdoctor.workload.script_imports import describe_place


class CannotPlace(Exception):
    """The guard would come before a setting that cannot move. The message says which."""


@dataclass(frozen=True)
class Carried:
    moved: tuple[Statement, ...] = ()
    repeated: tuple[str, ...] = ()  # modules, where one statement imports them and the package


class Carrier:
    def __init__(
        self, guard: Guard, project: Project, variables: Collection[str], bringers: Collection[Path]
    ) -> None:
        """The guard's package reads these `variables`. Importing one of `bringers` sets it off."""
        self._project, self._variables, self._bringers = project, variables, bringers
        self._early_package = (guard.imported or "").partition(".")[0]
        outlines = project.outlines.values()
        self._functions = {
            name
            for outline in outlines
            for name, body in outline.functions.items()
            if any(map(self._is_setting, body))
        }
        at_import = project.edges(lambda action: not action.statement.function)
        setters = (each.file for each in outlines if any(map(self._sets_by_itself, each.actions)))
        self._setters = leading_to(setters, at_import)

    @property
    def has_settings(self) -> bool:
        return bool(self._variables)

    def carried(self, site: Action, scope: Sequence[Action], file: Path) -> Carried:
        """`scope` holds the actions of the site's function or module, in order."""
        moved: dict[Statement, None] = {}
        repeated = []
        for action in scope[scope.index(site) :]:
            if isinstance(action, Import) and action.package == self._early_package != "":
                break
            if action is not site and self._sets(action):
                self._check_movable(action, site.statement, list(moved), file)
                moved[action.statement.outermost] = None
        for action in scope[: scope.index(site)]:
            is_beside = action.statement is site.statement and self._sets(action)
            if is_beside and isinstance(action, Import) and action.package and not action.names:
                repeated.append(action.module or "")
            elif is_beside:
                raise CannotPlace(_stays(action, file))
        return Carried(tuple(moved), tuple(repeated))

    def _is_setting(self, action: Action) -> bool:
        return isinstance(action, Setting) and action.name in self._variables

    def _sets_by_itself(self, action: Action) -> bool:
        is_call = isinstance(action, Call) and action.name in self._functions
        return is_call or self._is_setting(action)

    def _sets(self, action: Action) -> bool:
        if not isinstance(action, Import):
            return self._sets_by_itself(action)
        ran = set(self._project.own_imports.get(action, ()))
        return bool(ran & self._setters) and ran.isdisjoint(self._bringers)

    def _check_movable(
        self, action: Action, site: Statement, moved: Sequence[Statement], file: Path
    ) -> None:
        """It must be a small statement, which uses no name that is bound between the two places."""
        statement = action.statement.outermost
        between = [
            each
            for each in self._project.outlines[file].statements
            if site.position <= each.position < statement.position
            and each.function is site.function
            and each.outermost not in moved
        ]
        bound = {name for each in between for name in _names(each.node, ast.Store)} - {"os"}
        is_small = isinstance(statement.node, ast.Import | ast.ImportFrom) or not any(
            isinstance(node, ast.Import | ast.ImportFrom | ast.For | ast.While | ast.With)
            for node in ast.walk(statement.node)
        )
        is_plain = bool(getattr(statement.node, "end_lineno", None)) and not site.outer
        if not is_plain or not is_small or bound & _names(statement.node, ast.Load):
            raise CannotPlace(_stays(action, file))


def _stays(action: Action, file: Path) -> str:
    return f"it would come before the setting at {describe_place(action, file)}"


def _names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    names = set()
    for each in ast.walk(node):
        if isinstance(each, ast.Name) and isinstance(each.ctx, context):
            names.add(each.id)
        elif context is ast.Store and isinstance(each, ast.alias):
            names.add(each.asname or each.name.partition(".")[0])
        elif context is ast.Store and isinstance(each, ast.FunctionDef | ast.ClassDef):
            names.add(each.name)
    return names
