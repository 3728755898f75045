"""What the search is given, and what it finds."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

Order = tuple[str, ...]

MOST_REPEATS = 30
LUCK = 0.01  # the chance allowed that an intermittent failure stays away from every repeat


@dataclass(frozen=True)
class Problem:
    steps: Order
    checks: Order = ()  # the user's exercises
    exercises: Mapping[str, str] = field(default_factory=dict)  # built in: the step each is for
    needs: Mapping[str, Order] = field(default_factory=dict)  # lines that define a line's names

    @property
    def lines(self) -> Order:
        return (*self.steps, *self.checks, *self.exercises)

    def alone(self, line: str) -> Order:
        return (*self.needs.get(line, ()), line)

    def with_exercises(self, steps: Sequence[str]) -> Order:
        """Built-in exercises follow the order of their steps, as they may load the real code."""
        own = [line for step in steps for line, owner in self.exercises.items() if owner == step]
        return (*steps, *self.checks, *own)


@dataclass(frozen=True)
class Result:
    passed: bool
    at: int  # the line that failed; past the last one for interpreter exit
    brought: tuple[Order, ...] = ()  # for each line that ran, the other steps that it imported
    costly: bool = False  # a hang, or all the memory: not to be repeated lightly


class Tally(NamedTuple):
    failed: int
    runs: int

    @property
    def repeats(self) -> int:
        """How many passes in a row show that the failure is absent."""
        if self.failed == self.runs:
            return 1
        rate = max(self.failed, 1) / self.runs / 2  # a few runs measure it only roughly
        return min(math.ceil(math.log(LUCK) / math.log(1 - rate)), MOST_REPEATS)


class Lab(Protocol):
    def run(self, orders: Iterable[Order], traced: int = 0) -> Iterator[tuple[Order, Result]]:
        """Results in the order asked, each run once. The first `traced` also gather evidence."""

    def start_early(self, order: Order) -> None:
        """It will probably be asked for, traced, and there is room to run it now."""

    def retry(self, order: Order) -> Result:
        """Run it afresh, with nothing else running."""

    def confirm(self, order: Order) -> Tally:
        """Run it several times as a plain script, with nothing else running."""

    def dismiss(self, order: Order) -> Result:
        """It failed once, and never when confirmed. Return its result with nothing beside it."""

    def expect(self, trials: int, lines: Order) -> None:
        """About this many more trials are planned, with up to these lines each."""


@dataclass
class Failure:
    lines: Order  # the shortest sequence that fails
    tally: Tally
    alone: bool
    at_exit: bool
    pattern: Order  # an order that holds these, in this order, is expected to fail
    helpers: Order = ()  # it fails alone, but works after these
    orders: list[Order] = field(default_factory=list)


def contains(order: Iterable[object], pattern: Iterable[object]) -> bool:
    """Whether `pattern` is a subsequence of `order`."""
    rest = iter(order)
    return all(line in rest for line in pattern)


def unfold(order: Sequence[str], brought: Iterable[Order]) -> Order:
    """The order in which lines really take effect, given what each imports of the others."""
    pairs = zip(order, brought, strict=False)
    return tuple(dict.fromkeys(step for line, others in pairs for step in (*others, line)))
