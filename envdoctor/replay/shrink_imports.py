"""Of the hundreds of imports that a program makes, the few that are worth examining."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from envdoctor.evidence.files import LocalFiles
from envdoctor.model.environment import Environment
from envdoctor.model.experiment import TRACED, Experiment, Observe
from envdoctor.model.trial import Effects
from envdoctor.model.workload import Order, Script
from envdoctor.orders.interactions import likely_culprits
from envdoctor.orders.reproduce import WITH_A_STACK
from envdoctor.orders.trials import MOST_LEADS
from envdoctor.probe.runner import Runner
from envdoctor.search.shrink import shrink
from envdoctor.source.names import names_in
from envdoctor.source.program_order import Load, Variable, own_order

ALWAYS_KEPT = 4  # so few imports cost less to examine than to choose among
WHY = "see which imports matter"

_Actions = Sequence[Load | Variable]


@dataclass(frozen=True)
class Choice:
    mattering: _Actions  # those that load a library or change the process, or that a failure needs
    failing: _Actions = ()  # a few of them that fail as they all do


def choose_imports(
    actions: _Actions,
    raising: Collection[str],
    checks: Sequence[str],
    environment: Environment,
    files: LocalFiles,
    runner: Runner,
) -> Choice:
    """Return the imports that matter, and any few that fail by themselves.

    The lines in `raising` failed in the program, and would end a run of them all too early.
    """
    loads = sum(isinstance(action, Load) for action in actions)
    if loads < 2 or (raising and loads <= ALWAYS_KEPT):
        return Choice(actions)
    passing = [action for action in actions if action.line not in raising]
    chooser = _Chooser(passing, environment, files, runner)
    needed = chooser.needed_to_fail()
    used = {name for line in checks for name in names_in(line).uses}
    unused = {line for line in chooser.idle_lines() if used.isdisjoint(names_in(line).defines)}
    if loads > ALWAYS_KEPT:
        actions = [
            action for action in actions if action.line in needed or action.line not in unused
        ]
    return Choice(actions, chooser.with_settings(needed) if needed else ())


class _Chooser:
    def __init__(
        self, actions: _Actions, environment: Environment, files: LocalFiles, runner: Runner
    ) -> None:
        self._actions, self._environment = actions, environment
        self._files, self._runner = files, runner
        self._loads = tuple(dict.fromkeys(a.line for a in actions if isinstance(a, Load)))
        self._whole = runner.run(self._experiment(self._loads), WHY)

    def idle_lines(self) -> Iterator[str]:
        """Yield the imports that passed without loading a library or changing the process."""
        whole = self._whole
        for line, effects in zip(whole.lines[: whole.at], whole.effects, strict=False):
            if line in self._loads and not self._changes_the_process(effects):
                yield line

    def needed_to_fail(self) -> Order:
        """Return the fewest that fail as all do. Return none if all pass, or cost too much."""
        whole = self._whole
        if whole.passed or whole.is_costly:
            return ()
        reached = tuple(line for line in whole.lines[: whole.at + 1] if line in self._loads)
        if whole.failing_line and (pair := self._failing_pair()):
            return pair
        idle = set(self.idle_lines())
        active = self._first_failing([tuple(line for line in reached if line not in idle)])
        return shrink(active or reached, self._first_failing, keep_last=bool(whole.failing_line))

    def with_settings(self, loads: Order) -> _Actions:
        """Return these loads, and the settings that came before the last of them."""
        lines = [action.line for action in self._actions]
        before = self._actions[: max(map(lines.index, loads), default=0) + 1]
        return [action for action in before if isinstance(action, Variable) or action.line in loads]

    def _failing_pair(self) -> Order | None:
        """Follow the trace. The examination will need the pair's stack, and each of them alone."""
        victim = self._whole.failing_line
        culprits = (
            line for line in likely_culprits(self._whole, self._files) if line in self._loads
        )
        for culprit in itertools.islice(culprits, MOST_LEADS):
            solos = [self._experiment((line,)) for line in (victim, culprit)]
            with self._runner.meanwhile(solos, "try an order"):
                trial = self._runner.run(self._experiment((culprit, victim), WITH_A_STACK), WHY)
            if trial.signature == self._whole.signature:
                return culprit, victim
        return None

    def _first_failing(self, candidates: Iterable[Order]) -> Order | None:
        for loads in filter(None, candidates):
            if self._runner.run(self._experiment(loads), WHY).signature == self._whole.signature:
                return loads
        return None

    def _experiment(self, loads: Order, observe: Observe = TRACED) -> Experiment:
        """Return one that is traced, so that the examination can use the same trial."""
        order = own_order(self.with_settings(loads))
        environment = self._environment.with_variables(order.variables)
        return Experiment(environment, Script(order.steps), observe=observe)

    def _changes_the_process(self, effects: Effects) -> bool:
        loads_a_library = not all(map(self._environment.interpreter.is_own, effects.libraries))
        changes_state = effects.dlopen_flags is not None or effects.float_mode is not None
        return loads_a_library or changes_state or bool(effects.variables)
