"""Anything that can fail: a script of steps, or a command."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

Order = tuple[str, ...]  # the code of some steps, in the order in which they run


class Role(Enum):
    STEP = auto()  # takes every place in the orders
    CHECK = auto()  # one of the user's own exercises, which follow the steps
    EXERCISE = auto()  # a built-in exercise, which comes last and runs in a temporary folder
    ADDED = auto()  # written by envdoctor, as part of a change or a reproducer


@dataclass(frozen=True)
class Step:
    code: str
    role: Role = Role.STEP
    owner: str | None = None  # for an exercise, the code of the step that imports its package
    needs: Order = ()  # the steps that define the names that it uses
    device: str | None = None  # "display", "gl" or "gpu"
    is_setting: bool = False  # the program's own change to os.environ, which no fix may undo
    name: str | None = field(default=None, compare=False)  # for code too long to quote


@dataclass(frozen=True)
class Script:
    """Steps that run one after another in one fresh process."""

    steps: tuple[Step, ...]

    @classmethod
    def of(cls, lines: Iterable[str]) -> "Script":
        return cls(tuple(map(Step, lines)))

    @property
    def lines(self) -> Order:
        return tuple(step.code for step in self.steps)

    def lines_with(self, *roles: Role) -> Order:
        return tuple(step.code for step in self.steps if step.role in roles)

    def step(self, code: str) -> Step:
        return self._by_code.get(code) or Step(code, Role.ADDED)

    def arranged(self, order: Iterable[str]) -> "Script":
        """Return a script of just these lines, in this order."""
        return Script(tuple(map(self.step, order)))

    @functools.cached_property
    def _by_code(self) -> dict[str, Step]:
        return {step.code: step for step in self.steps}


@dataclass(frozen=True)
class Command:
    """A program with its arguments. It passes if it exits with status 0."""

    argv: tuple[str, ...]
    passes_after: float | None = None  # it also passes by running for this many seconds
    input_file: str | None = None  # each run reads this file from its start
    in_place: bool = False  # what it writes in the working folder stays there


Workload = Script | Command
