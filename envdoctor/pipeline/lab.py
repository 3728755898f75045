"""The search's Lab: it runs orders on the bench, and keeps the trials for the diagnosis."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from envdoctor.model.trial import Job, Trial
from envdoctor.pipeline.bench import Bench, Run
from envdoctor.probe.script import fail_on_early_exit, with_alarm
from envdoctor.search.model import Order, Result, Tally
from envdoctor.workload.lines import names_in

RUNS = 5  # of a failure that is quick, or that does not always come
RARE_RUNS = 20
QUICK_SECONDS = 1.5
LEAST_PATIENCE = 4
LONG_SCAN_SECONDS = 30


Reason = Literal["collision", "probe", "rare"]


class Dismissed(NamedTuple):
    """A failure that never came as a plain script."""

    trial: Trial
    reason: Reason


class Lab:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self.trials: dict[Order, Trial] = {}
        self.failed: dict[Order, Trial] = {}  # by the lines up to the one that failed
        self.dismissed: list[Dismissed] = []
        self._early: dict[Order, Run] = {}
        self._in_company: set[Order] = set()
        self._step_of: dict[str, str] = {}

    def watch(self, steps: Order) -> None:
        """Note when one line imports what another of these would."""
        self._step_of = {module: step for step in steps if (module := names_in(step).module)}

    def run(self, orders: Iterable[Order], traced: int = 0) -> Iterator[tuple[Order, Result]]:
        count = itertools.count()

        def prepare(order: Order) -> Job | Run:
            is_traced = next(count) < traced
            if self._bench.jobs > 1 or order in self._early:
                self._in_company.add(order)
            known = self.trials.get(order) or self._early.pop(order, None)
            return known or replace(self._bench.job(order), traced=is_traced)

        for order, trial in self._bench.stream(orders, prepare):
            if trial is not self.trials.get(order):
                self.trials[order] = self._keep(trial)
            yield order, self._result(trial)

    def start_early(self, order: Order) -> None:
        if self._bench.is_busy:
            self._early[order] = self._bench.submit(replace(self._bench.job(order), traced=True))

    def retry(self, order: Order) -> Result:
        return self._result(self._keep(self._bench.run_alone(self._bench.job(order))))

    def confirm(self, order: Order) -> Tally:
        bench = self._bench
        job = bench.job(self.reproducer_lines(order))
        job = bench.plain(job, self.reproducer_timeout(order))
        first = bench.run_alone(job)
        is_costly = first.outcome == "hang" or first.signal == "SIGALRM" or first.out_of_memory
        planned = 1 if is_costly else RUNS if first.seconds < QUICK_SECONDS else 2
        # A crash is not explained away as readily as an exception, so it gets more chances.
        is_grave = self.failed[order].outcome == "signal" and first.seconds < QUICK_SECONDS
        failed, runs = int(not first.passed), 1
        while runs < (
            planned if failed == runs else RARE_RUNS if is_grave and not failed else RUNS
        ):
            failed, runs = failed + (not bench.run_alone(job).passed), runs + 1
        return Tally(failed, runs)

    def dismiss(self, order: Order) -> Result:
        bench, first = self._bench, self.trials[order]
        had_company = order in self._in_company
        bench.patience.clear()
        job = bench.job(order)
        again = self._keep(bench.run_alone(replace(job, traced=first.trace is not None)))
        if not again.passed and first.trace:
            again = self._keep(bench.run_alone(job))
        is_repeat = any(each.trial.lines == order for each in self.dismissed)
        reason: Reason = "rare"
        if not again.passed and (is_repeat or again.at == first.at):
            # It fails only under the probe, so the plain script has the last word.
            reason, again = "probe", Trial(order, "ok", len(order), status=0)
        elif had_company and (first.outcome != "signal" or self._collides(job)):
            reason, bench.jobs = "collision", 1
        self.dismissed.append(Dismissed(first, reason))
        self.trials[order] = again
        return self._result(again)

    def _collides(self, job: Job) -> bool:
        """Whether it fails beside a copy of itself."""
        if any(each.reason == "collision" for each in self.dismissed):
            return True
        return not all(trial.passed for trial in self._bench.run_all([job] * 2 * RUNS))

    def expect(self, trials: int, lines: Order) -> None:
        self._bench.watcher.planned(trials)
        solos = [self.trials[line,] for line in lines if (line,) in self.trials]
        seconds = trials * _together(solos) / self._bench.jobs
        if seconds > LONG_SCAN_SECONDS:
            estimate = (
                f"{math.ceil(seconds / 60)} min"
                if seconds > 90
                else f"{math.ceil(seconds / 10) * 10} s"
            )
            self._bench.watcher.announce(f"Plan: about {trials} orders, taking roughly {estimate}.")

    def reproducer_lines(self, order: Order) -> Order:
        trial = self.failed[order]
        if trial.survives_sigterm and (seconds := self.reproducer_timeout(order)):
            return with_alarm(order, seconds)
        return fail_on_early_exit(order) if trial.outcome == "exit" and trial.status == 0 else order

    def reproducer_timeout(self, order: Order) -> int | None:
        trial = self.failed[order]
        if trial.outcome != "hang":
            return None
        return math.ceil(self._bench.request.config.timeout + sum(e.seconds for e in trial.effects))

    def _keep(self, trial: Trial) -> Trial:
        if not trial.passed:
            self.failed[trial.lines[: trial.at + 1]] = trial
        if trial.outcome == "hang":
            # Once a line that is quick alone has hung, there is no need to wait it out each time.
            # A hang is still confirmed with the whole timeout.
            own = self.trials.get(trial.lines[trial.at : trial.at + 1] or trial.lines[-1:])
            if own and own.passed:
                patience = LEAST_PATIENCE + 5 * own.seconds
                self._bench.patience[trial.failing_line] = min(
                    patience, self._bench.request.config.timeout
                )
        if len(trial.lines) == 1 or not trial.passed:
            return trial
        # Ten thousand module names for each of hundreds of trials are too many to hold.
        slim = (
            replace(e, modules={n: None for n in e.modules if n in self._step_of or "." not in n})
            for e in trial.effects
        )
        return replace(trial, effects=tuple(slim))

    def _result(self, trial: Trial) -> Result:
        brought = tuple(
            tuple(
                step for name in effects.modules if (step := self._step_of.get(name, line)) != line
            )
            for line, effects in zip(trial.lines, trial.effects, strict=False)
        )
        brought += ((),) * (len(trial.lines) - len(brought))
        return Result(
            trial.passed, trial.at, brought, trial.outcome == "hang" or trial.out_of_memory
        )


def _together(solos: list[Trial]) -> float:
    """Seconds for all in one process, where what they have in common is imported once."""
    seen: set[str] = set()
    seconds = 0.0
    for trial in solos:
        modules = {name for effects in trial.effects for name in effects.modules}
        seconds += trial.seconds * (len(modules - seen) + 1) / (len(modules) + 1)
        seen |= modules
    return seconds
