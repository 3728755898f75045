"""What the search is given, and what it finds."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from envdoctor.model.workload import Order, Role, Script

MOST_REPEATS = 100
LUCK = 0.01  # the chance allowed that an intermittent failure stays away from every repeat
CHANGES_TRIED = 8  # on one failure, as a rule; each has its chance to be lucky
RAREST_RATE = 0.3  # of a failure that must not slip through where there is reason to expect one


def repeats_to_see(rate: float, luck: float = LUCK) -> int:
    """Return how many runs it takes to see a failure of this rate, missing it only by this luck."""
    return min(math.ceil(math.log(luck) / math.log(1 - rate)), MOST_REPEATS)


@dataclass(frozen=True)
class Problem:
    steps: Order
    checks: Order = ()  # the user's exercises
    exercises: Mapping[str, str] = field(default_factory=dict)  # built in: the step each is for
    needs: Mapping[str, Order] = field(default_factory=dict)  # lines that define a line's names
    follows: Mapping[str, Order] = field(default_factory=dict)  # steps that one is likely to import
    has_run_before: bool = False  # so no line can be passing only because this is its first time

    @classmethod
    def of(cls, script: Script) -> "Problem":
        return cls(
            steps=script.lines_with(Role.STEP),
            checks=script.lines_with(Role.CHECK),
            exercises={step.code: step.owner for step in script.steps if step.owner},
            needs={step.code: step.needs for step in script.steps},
        )

    @property
    def lines(self) -> Order:
        return (*self.steps, *self.checks, *self.exercises)

    def alone(self, line: str) -> Order:
        """Return the shortest script that can run this line."""
        return (*self.needs.get(line, ()), line)

    def owner(self, line: str) -> str:
        """Return the step that a built-in exercise is for. Any other line stands for itself."""
        return self.exercises.get(line, line)

    def depends_on(self, line: str) -> set[str]:
        """Return the line itself, those that it needs, and for a built-in exercise its step."""
        return {*self.alone(line), *self.alone(self.owner(line))}

    def exercises_after(self, steps: Sequence[str]) -> Order:
        """Return the lines to run after these steps.

        Built-in exercises follow the order of their steps, as they may load the real code.
        """
        own = [line for step in steps for line, owner in self.exercises.items() if owner == step]
        return (*self.checks, *own)


@dataclass(frozen=True)
class Result:
    passed: bool
    at: int  # the line that failed; past the last one for interpreter exit
    brought: tuple[Order, ...] = ()  # for each line that ran, the other steps that it imported
    is_costly: bool = False  # a hang, or all the memory: not to be repeated lightly


class Tally(NamedTuple):
    failed: int
    runs: int

    @property
    def is_intermittent(self) -> bool:
        return self.failed < self.runs

    @property
    def repeats(self) -> int:
        """Return how many passes in a row show that the failure is absent."""
        if not self.is_intermittent:
            return 1
        # A few runs measure the rate only roughly, so allow for half of it.
        return repeats_to_see(max(self.failed, 1) / self.runs / 2, LUCK / CHANGES_TRIED)


@dataclass(frozen=True)
class Failure:
    lines: Order  # the shortest sequence that fails
    tally: Tally
    alone: bool
    at_exit: bool
    pattern: Order  # an order that holds these, in this order, is expected to fail
    helpers: Order = ()  # it fails alone, but works after these


class OrderRunner(Protocol):
    """What the search needs of the outside world."""

    def run(self, orders: Iterable[Order], traced: int = 0) -> Iterator[tuple[Order, Result]]:
        """Yield results in the order asked, running each order once.

        The first `traced` also gather evidence, as does any line that runs alone.
        """

    def leads(self, order: Order) -> list[Order]:
        """Return the shorter orders that the trace of this failed one points to, best first."""

    def following(self, leads: Sequence[Order]) -> AbstractContextManager[None]:
        """Run the best of these beside the trials of the block."""

    def has_got_past(self, lines: Order) -> bool:
        """Return whether these lines have passed in this order, among others, in any trial."""

    def first_failure(self, order: Order, tries: int) -> Result | None:
        """Run it afresh until it fails, at most this often, with nothing else running."""

    def repeat(self, order: Order, times: int) -> Result:
        """Run it until it fails, at most this often. The last result replaces any earlier one."""

    def confirm(self, order: Order) -> Tally:
        """Run it several times as a plain script, with nothing else running."""

    def dismiss(self, order: Order) -> Result:
        """Set aside an order that failed once and never again, and return its result alone."""

    def expect(self, trials: int) -> None:
        """Announce that about this many more trials are planned."""


def contains(order: Iterable[object], pattern: Iterable[object]) -> bool:
    """Return whether `pattern` is a subsequence of `order`."""
    # Each `in` uses the iterator up as far as its match, so the next search starts after that.
    rest = iter(order)
    return all(line in rest for line in pattern)


def unfold(order: Sequence[str], brought: Iterable[Order]) -> Order:
    """Return the order in which lines really take effect, given what each imports of the others."""
    pairs = zip(order, brought, strict=False)
    return tuple(dict.fromkeys(step for line, others in pairs for step in (*others, line)))


def is_runnable(order: Order, needs: Mapping[str, Order]) -> bool:
    """Return whether each line comes after all the lines that it needs."""
    return all(set(needs.get(line, ())) <= set(order[:index]) for index, line in enumerate(order))
