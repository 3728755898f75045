"""Run the orders that the search asks for, and keep their trials for the diagnosis."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from enum import Enum, auto

from envdoctor.model.effort import SCAN, Effort
from envdoctor.model.experiment import TRACED, Experiment, Observe
from envdoctor.model.trial import Run, Trial
from envdoctor.model.workload import Order, Role
from envdoctor.orders.interactions import likely_culprits
from envdoctor.orders.reproduce import WITH_A_STACK, as_plain_script, for_evidence, in_a_fresh_shell
from envdoctor.probe.runner import Runner
from envdoctor.search.records import Problem, Result, Tally, contains
from envdoctor.source.names import names_in
from envdoctor.steps.target import Target

QUICK_SECONDS = 1.5
RUNS = 5  # to confirm a failure that is quick, or that does not always come
RUNS_TO_FIND_A_CRASH = 20  # a crash is not explained away as readily as an exception
RUNS_WITHOUT_PAUSE = 4  # a thread races the exit, and on a busy machine it sometimes wins
# To see whether a crash is a collision, copies of its order are run side by side. Of each two,
# one gets the file or port, so about half of them would fail.
COPIES = 10
COPIES_THAT_COLLIDE = 4
RESERVE = 0.25  # of the budget, kept back from the search once there is a failure to explain
MOST_LEADS = 2


class Reason(Enum):
    """Why a failure never came as a plain script."""

    COLLISION = auto()  # two trials fought over a file or port
    PROBE = auto()  # it fails only under envdoctor's driver
    RARE = auto()


@dataclass(frozen=True)
class Dismissed:
    trial: Trial
    reason: Reason


class TargetOrderRunner:
    """The search's OrderRunner, for a real target."""

    def __init__(self, target: Target, runner: Runner, while_idle: Callable[[], bool]) -> None:
        self._target, self._runner, self._while_idle = target, runner, while_idle
        self._trials: dict[Order, Trial] = {}
        self._failed: dict[Order, Trial] = {}
        self._dismissed: list[Dismissed] = []
        self._problem = Problem.of(target.script)
        self._leads: dict[Order, list[Order]] = {}
        self._followed: set[Order] = set()  # leads whose trial also gathers the evidence
        self._ran_in_parallel: set[Order] = set()
        self._seen_to_exit: set[str] | None = set()  # None once a pause has hidden a failure
        steps = target.script.lines_with(Role.STEP)
        self._step_importing = {module: s for s in steps if (module := names_in(s).module)}

    @property
    def trials(self) -> Mapping[Order, Trial]:
        """Return the trial that decides each order."""
        return self._trials

    @property
    def solos(self) -> dict[str, Run]:
        """Return the run of each line that passes alone: its own, or the start of a traced one."""
        passed = [trial for trial in self._trials.values() if trial.passed]
        solos = {trial.lines[0]: trial.first_line for trial in passed if trial.trace}
        return solos | {trial.lines[-1]: trial for trial in passed if self._is_solo(trial.lines)}

    @property
    def failed(self) -> Mapping[Order, Trial]:
        """Failed trials, by their lines up to the one that failed."""
        return self._failed

    @property
    def dismissed(self) -> tuple[Dismissed, ...]:
        return tuple(self._dismissed)

    def run(self, orders: Iterable[Order], traced: int = 0) -> Iterator[tuple[Order, Result]]:
        experiments = (
            self._experiment(order, is_traced=number < traced)
            for number, order in enumerate(orders)
        )
        for trial in self._runner.stream(experiments, "try an order", self._while_idle):
            order = trial.lines
            if order in self._followed and trial.passed:  # ptrace can keep a failure away
                self._followed.remove(order)
                trial = self._runner.run(self._experiment(order), "try an order")
            if order not in self._trials:
                self._trials[order] = self._keep(self._as_without_pause(trial))
            yield order, self._result(self._trials[order])

    def meanwhile(
        self, orders: Iterable[Order], are_traced: bool = False
    ) -> AbstractContextManager[None]:
        experiments = (self._experiment(order, are_traced) for order in orders)
        return self._runner.meanwhile(experiments, "try an order")

    def leads(self, order: Order) -> list[Order]:
        if order not in self._leads:
            self._leads[order] = self._find_leads(self._trials[order])
        return self._leads[order]

    def following(self, leads: Sequence[Order]) -> AbstractContextManager[None]:
        self._followed.update(lead for lead in leads[:1] if lead not in self._trials)
        return self.meanwhile(leads[:1])

    def has_got_past(self, lines: Order) -> bool:
        unchanged = (trial for trial in self._runner.trials if not trial.experiment.changes)
        return any(contains(trial.lines[: trial.at], lines) for trial in unchanged)

    def first_failure(self, order: Order, tries: int) -> Result | None:
        experiment = self._target.experiment(order)
        for _ in range(tries):
            trial = self._runner.rerun(experiment, "see whether a shorter order fails too")
            if not trial.passed:
                return self._result(self._keep(trial))
        return None

    def repeat(self, order: Order, times: int) -> Result:
        why = "catch a failure that comes and goes, where libraries overlap"
        experiment = self._new_experiment(order, Observe.LINES)
        for trial in self._runner.repeat(experiment, times, why):
            if not trial.passed:
                self._trials[order] = self._keep(trial)
                break
            self._trials.setdefault(order, trial)
        return self._result(self._trials[order])

    def confirm(self, order: Order) -> Tally:
        seen, why = self._failed[order], "confirm a failure as a plain script"
        experiment = as_plain_script(order, seen, self._target)
        # The first run is also that of the report's reproducer, which may lack some variables.
        fresh = in_a_fresh_shell(experiment)
        first = self._runner.rerun(fresh, why, self._reader_of_symbols(seen))
        if first.passed and fresh != experiment:
            first = self._runner.rerun(experiment, why)
        tally = Tally(int(not first.passed), 1)
        if tally.failed and _runs_to_confirm(tally, first, seen, self._target.effort) == 2:
            evidence = for_evidence(order, self._target, is_alone=self._is_solo(order))
            with self._runner.meanwhile(evidence, "gather the evidence of a failure"):
                earlier = len(self._runner.trials_of(experiment))
                *_, second = self._runner.repeat(experiment, earlier + 1, why)
            tally = Tally(1 + (not second.passed), 2)
        while tally.runs < _runs_to_confirm(tally, first, seen, self._target.effort):
            has_failed = not self._runner.rerun(experiment, why).passed
            tally = Tally(tally.failed + has_failed, tally.runs + 1)
        if tally.failed:
            self._runner.reserve(RESERVE)
        return tally

    def dismiss(self, order: Order) -> Result:
        first, why = self._trials[order], "see whether a failure comes with nothing beside it"
        self._runner.disregard(first.experiment)
        again = self._runner.rerun(first.experiment, why)
        if not again.passed and first.trace:
            again = self._runner.rerun(self._target.experiment(order), why)
        is_second_time = any(dismissed.trial.lines == order for dismissed in self._dismissed)
        reason = Reason.RARE
        if not again.passed and (is_second_time or again.at == first.at):
            reason = Reason.PROBE
            again = self._as_plain_script(order)
        elif order in self._ran_in_parallel and self._has_collided(first):
            reason = Reason.COLLISION
            self._runner.run_one_at_a_time()
        self._dismissed.append(Dismissed(first, reason))
        self._trials[order] = self._keep(again)
        return self._result(again)

    def expect(self, trials: int) -> None:
        self._runner.progress.planned(trials)

    def _as_without_pause(self, trial: Trial) -> Trial:
        """Return the trial, or a failure that its pause for new threads has kept away.

        A thread that is still at work can hang the exit. Imports start threads all the time, so
        they get one such run between them. Each of the user's own last lines gets a few.
        """
        last = trial.lines[-1]
        is_own = self._target.script.step(last).role is not Role.EXERCISE
        kind = last if is_own and not names_in(last).only_imports else ""
        is_known = self._seen_to_exit is not None and kind in self._seen_to_exit
        if not trial.passed or not trial.has_paused or is_known:
            return trial
        quick = self._target.experiment(trial.lines, observe=Observe.LINES | Observe.QUICK_EXIT)
        why = "see that it also passes with no pause before its exit"
        for again in self._runner.repeat(quick, RUNS_WITHOUT_PAUSE if kind else 1, why):
            if not again.passed:
                self._seen_to_exit = None
                self._runner.never_pause()
                return again
        if self._seen_to_exit is not None:
            self._seen_to_exit.add(kind)
        return trial

    def _find_leads(self, failed: Trial) -> list[Order]:
        if not failed.trace or not failed.failing_line or failed.is_costly:
            return []
        victim = self._problem.alone(failed.failing_line)
        own = self._problem.depends_on(failed.failing_line)
        culprits = [line for line in likely_culprits(failed, self._target.files) if line not in own]
        pairs = ({*self._problem.alone(culprit), *victim} for culprit in culprits[:MOST_LEADS])
        return [tuple(line for line in failed.lines if line in pair) for pair in pairs]

    def _reader_of_symbols(self, failed: Trial) -> Callable[[], bool]:
        """Return work for an idle CPU: each call reads one library that the diagnosis will need."""
        paths = iter(failed.libraries)
        return lambda: any(self._target.files.symbols(path) for path in paths)

    def _experiment(self, order: Order, is_traced: bool = False) -> Experiment:
        """Return the order's experiment. One that has been run keeps the one that it had."""
        if order in self._trials:
            return self._trials[order].experiment
        watched = self._runner.trials_of(self._target.experiment(order, observe=WITH_A_STACK))
        if order in self._followed or (watched and not watched[0].passed):
            return self._new_experiment(order, WITH_A_STACK)
        if is_traced or self._is_solo(order):
            return self._new_experiment(order, TRACED)
        return self._new_experiment(order, Observe.LINES)

    def _new_experiment(self, order: Order, observe: Observe) -> Experiment:
        if self._runner.jobs > 1:
            self._ran_in_parallel.add(order)
        return self._target.experiment(order, observe=observe)

    def _is_solo(self, order: Order) -> bool:
        return order[:-1] == self._target.script.step(order[-1]).needs

    def _as_plain_script(self, order: Order) -> Trial:
        """Run the order without the probe.

        A plain script does not say which line failed, so the shortest failing start tells.
        """
        why = "run without the probe an order that fails under it"

        def run_start(length: int) -> Trial:
            plain = self._target.experiment(order[:length], observe=Observe.NOTHING)
            return self._runner.run(plain, why)

        whole = run_start(len(order))
        if whole.passed:
            return whole
        lengths = range(1, len(order) + 1)
        shortest = next(length for length in lengths if not run_start(length).passed)
        return replace(whole, at=shortest - 1)

    def _has_collided(self, first: Trial) -> bool:
        """Return whether it failed only for the trial beside it.

        A crash counts as a collision only if it mostly comes beside a copy of itself.
        """
        if first.outcome != "signal":
            return True
        if any(dismissed.reason is Reason.COLLISION for dismissed in self._dismissed):
            return True
        why = "see whether two copies of an order collide"
        experiment = self._target.experiment(first.lines)
        failed = sum(not trial.passed for trial in self._runner.repeat(experiment, COPIES, why))
        self._runner.disregard(experiment)
        return failed >= COPIES_THAT_COLLIDE

    def _keep(self, trial: Trial) -> Trial:
        if not trial.passed:
            self._failed[trial.lines[: trial.at + 1]] = trial
        return trial

    def _result(self, trial: Trial) -> Result:
        brought: list[Order] = [()] * len(trial.lines)
        for index, effects in enumerate(trial.effects):
            steps = filter(None, map(self._step_importing.get, effects.modules))
            brought[index] = tuple(step for step in steps if step != trial.lines[index])
        return Result(trial.passed, trial.at, tuple(brought), trial.is_costly)


def _runs_to_confirm(tally: Tally, first: Trial, seen: Trial, effort: Effort) -> int:
    if not tally.failed and seen.outcome == "signal":
        return RUNS_TO_FIND_A_CRASH
    if tally.is_intermittent:
        return RUNS
    # The program has raised it too, and is run again before any fix is believed.
    is_a_known_exception = tally.failed and seen.exception and not effort.seeks_every_failure
    if first.is_costly or is_a_known_exception:
        return 1
    if first.seconds < QUICK_SECONDS:
        return RUNS
    return effort.slow_confirmations if tally.failed else SCAN.slow_confirmations
