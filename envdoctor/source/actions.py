"""What a source file does that bears on native libraries, as far as reading it shows."""

import ast
import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from pathlib import Path


class When(Flag):
    ALWAYS = 0
    CAUGHT = auto()  # in the body of a `try` that has handlers
    CONDITIONAL = auto()  # in a branch
    GUESSED = auto()  # in a function that may run at another time than its name suggests
    AS_MAIN = auto()  # under `if __name__ == "__main__"`

    @property
    def is_certain(self) -> bool:
        return not self & (When.CONDITIONAL | When.GUESSED)


@dataclass(frozen=True, eq=False)
class Statement:
    """A statement that starts its line, so that other lines can be put before it."""

    node: ast.stmt
    cell: int  # 0 outside a notebook
    line: int
    function: ast.AST | None  # the innermost function around it
    outer: "Statement | None"  # the `if`, `try` or the like around it, within that function
    arm: int = 0  # the branch of `outer` that holds it; no run goes through two branches

    @property
    def position(self) -> tuple[int, int]:
        return self.cell, self.line

    @property
    def outermost(self) -> "Statement":
        return self.outer.outermost if self.outer else self

    @property
    def arms(self) -> frozenset[tuple["Statement", int]]:
        if not self.outer:
            return frozenset()
        return self.outer.arms | {(self.outer, self.arm)}


@dataclass(frozen=True, kw_only=True)
class Action:
    statement: Statement
    when: When = When.ALWAYS


@dataclass(frozen=True)
class Import(Action):
    module: str | None  # None where its name is computed
    names: tuple[str, ...] = ()  # of `from module import names`
    level: int = 0  # the leading dots of a relative import
    is_star: bool = False

    @property
    def package(self) -> str:
        """Return the top-level package, or "" for a relative import."""
        if self.level or not self.module:
            return ""
        return self.module.partition(".")[0]


@dataclass(frozen=True)
class Setting(Action):
    """A change to os.environ."""

    name: str | None  # None where it is computed
    value: str | None = None  # None where it is computed, or for a removal
    is_removal: bool = False
    is_default: bool = False  # it leaves a value that is there


@dataclass(frozen=True)
class DlopenFlags(Action):
    value: int | None  # None where it is computed
    is_temporary: bool = False  # set by a context manager


@dataclass(frozen=True)
class WithBlock(Action):
    """The start or the end of a `with` block, where a context manager may set dlopen flags."""

    is_start: bool


@dataclass(frozen=True)
class AddPath(Action):
    parts: tuple[str, ...]  # the literals in the expression that is put on sys.path

    def folders(self, file: Path) -> list[Path]:
        """Guess the folder. Most often the parts are joined to the file's folder or its parent."""
        above = file.parent.parent
        return [file.parent.joinpath(*self.parts), above.joinpath(*self.parts), above]


@dataclass(frozen=True)
class RunFile(Action):
    path: str


@dataclass(frozen=True)
class Call(Action):
    name: str  # the last part of what is called
    package: str | None = None  # from which its first part was imported
    is_method: bool = False  # of some object, so that the name alone is a mere guess


@dataclass(frozen=True)
class Store(Action):
    """An assignment to an attribute or an item, as in `matplotlib.rcParams["backend"] = "agg"`."""

    package: str | None = None  # from which its first part was imported


@dataclass(frozen=True, eq=False)
class Outline:
    file: Path
    source: bytes  # as it was read
    actions: tuple[Action, ...] = ()  # outside any function
    functions: Mapping[str, tuple[Action, ...]] = field(default_factory=dict)
    statements: tuple[Statement, ...] = ()  # by position
    has_main_block: bool = False
    invalid_cells: tuple[int, ...] = ()
    exported: tuple[str, ...] = ()  # its __all__
    lazy_imports: tuple[Import, ...] = ()  # as written; each use is among the actions

    @property
    def every_action(self) -> list[Action]:
        in_functions = (action for body in self.functions.values() for action in body)
        return sorted((*self.actions, *in_functions), key=lambda action: action.statement.position)

    def statement_at(self, cell: int, line: int) -> Statement | None:
        index = bisect.bisect_right(
            self.statements, (cell, line), key=lambda statement: statement.position
        )
        if index and self.statements[index - 1].cell == cell:
            return self.statements[index - 1]
        return None
