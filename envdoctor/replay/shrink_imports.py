"""Of the hundreds of imports that a program makes, the few that are worth examining."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from envdoctor.model.environment import Environment
from envdoctor.model.experiment import TRACED, Experiment
from envdoctor.model.trial import STARTUP, Effects, Trial
from envdoctor.model.workload import Order, Script
from envdoctor.probe.runner import Runner
from envdoctor.search.shrink import shrink
from envdoctor.source.names import names_in
from envdoctor.source.program_order import Load, Variable, own_order

ALWAYS_KEPT = 4  # so few imports cost less to examine than to choose among
PAIRS_TRIED = 3  # guesses at the culprit, before the imports are shrunk by halves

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
    runner: Runner,
) -> Choice:
    """The lines in `raising` failed in the program, and would end a run of them all too early."""
    if sum(isinstance(each, Load) for each in actions) <= ALWAYS_KEPT:
        return Choice(actions)
    chooser = _Chooser([each for each in actions if each.line not in raising], environment, runner)
    needed = chooser.needed_to_fail()
    used = {name for line in checks for name in names_in(line).uses}
    unused = {line for line in chooser.idle_lines() if used.isdisjoint(names_in(line).defines)}
    mattering = [each for each in actions if each.line in needed or each.line not in unused]
    if not needed:
        return Choice(mattering)
    return Choice(mattering, chooser.with_settings(needed))


class _Chooser:
    def __init__(self, actions: _Actions, environment: Environment, runner: Runner) -> None:
        self._actions, self._environment, self._runner = actions, environment, runner
        self._loads = tuple(dict.fromkeys(a.line for a in actions if isinstance(a, Load)))
        self._whole = self._run(self._loads)

    def idle_lines(self) -> Iterator[str]:
        """The imports that passed without loading a library or changing the process."""
        whole = self._whole
        for line, effects in zip(whole.lines[: whole.at], whole.effects, strict=False):
            if line in self._loads and not self._changes_the_process(effects):
                yield line

    def needed_to_fail(self) -> Order:
        """Empty if all the imports pass, or if trying them again would cost too much."""
        whole = self._whole
        if whole.passed or whole.is_costly:
            return ()
        reached = tuple(line for line in whole.lines[: whole.at + 1] if line in self._loads)
        if whole.failing_line and (pair := self._first_failing(self._likely_pairs())):
            return pair
        idle = set(self.idle_lines())
        active = self._first_failing([tuple(line for line in reached if line not in idle)])
        return shrink(active or reached, self._first_failing, keep_last=bool(whole.failing_line))

    def with_settings(self, loads: Order) -> _Actions:
        """These loads, and the settings that came before the last of them."""
        lines = [each.line for each in self._actions]
        before = self._actions[: max(map(lines.index, loads), default=0) + 1]
        return [each for each in before if isinstance(each, Variable) or each.line in loads]

    def _likely_pairs(self) -> list[Order]:
        """The failing line after each that added to the global scope, the nearest first."""
        whole = self._whole
        adding = {at for at in whole.global_scope.values() if STARTUP < at < whole.at}
        nearest = sorted(adding, reverse=True)[:PAIRS_TRIED]
        return [(whole.lines[at], whole.failing_line) for at in nearest]

    def _first_failing(self, candidates: Iterable[Order]) -> Order | None:
        signature = self._whole.signature
        return next((c for c in candidates if c and self._run(c).signature == signature), None)

    def _run(self, loads: Order) -> Trial:
        """Traced, so that the examination can use the same trial."""
        order = own_order(self.with_settings(loads))
        environment = self._environment.with_variables(order.variables)
        experiment = Experiment(environment, Script(order.steps), observe=TRACED)
        return self._runner.run(experiment, "see which imports matter")

    def _changes_the_process(self, effects: Effects) -> bool:
        loads_a_library = not all(map(self._environment.interpreter.is_own, effects.libraries))
        changes_state = effects.dlopen_flags is not None or effects.float_mode is not None
        return loads_a_library or changes_state or bool(effects.variables)
