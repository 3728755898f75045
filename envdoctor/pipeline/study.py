"""One set of steps under examination: its exercises, its search, and all that was run."""

import contextlib
from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import LIKELY, Hypothesis
from envdoctor.diagnose.ranking import NOT_NATIVE, hypotheses
from envdoctor.environment.machine import has_gpu
from envdoctor.errors import Stopped, UsageError
from envdoctor.evidence.predict import likely_pairs
from envdoctor.model.trial import STARTUP, Trial
from envdoctor.pipeline.bench import Bench
from envdoctor.pipeline.choose import Selection
from envdoctor.pipeline.lab import Lab
from envdoctor.probe.display import private_display, use_display
from envdoctor.report.words import short
from envdoctor.search.explorer import Explorer
from envdoctor.search.model import Order, Problem
from envdoctor.workload.catalogue import Entry
from envdoctor.workload.exercises import exercises_for
from envdoctor.workload.lines import names_in, prerequisites
from envdoctor.workload.steps import not_installed

EVERY_ORDER_UP_TO, EXHAUSTIVE_UP_TO = 4, 7
SEARCH_SHARE = 0.75  # of the budget, once there is a failure to explain with the rest


class Study:
    def __init__(
        self, bench: Bench, lab: Lab, selection: Selection, stack: contextlib.ExitStack
    ) -> None:
        self.bench, self.lab, self.selection = bench, lab, selection
        steps = selection.steps
        if bench.request.exhaustive and len(steps) > EXHAUSTIVE_UP_TO:
            raise UsageError(
                f"--exhaustive takes at most {EXHAUSTIVE_UP_TO} steps, and there are {len(steps)}"
            )
        self.not_exercised: dict[str, str] = {}
        self.entries = {entry.exercise: (entry, step) for entry, step in self._runnable(stack)}
        self.labels = {
            line: f"the {entry.name} exercise" for line, (entry, _) in self.entries.items()
        }
        numbers = (
            [f" {n}" for n in range(1, len(selection.then) + 1)] if selection.then[1:] else [""]
        )
        self.labels |= {
            line: f"your exercise{n}" for line, n in zip(selection.then, numbers, strict=False)
        }
        self.labels |= selection.labels
        owners = {line: step for line, (_, step) in self.entries.items()}
        needs = prerequisites([*steps, *selection.then])
        # An exercise cannot stand in front of a step, even if it defines a name that the step uses.
        needs |= prerequisites(steps)
        self.problem = Problem(steps, selection.then, owners, needs)
        self.explorer = Explorer(self.problem, lab)
        bench.confined = frozenset(self.entries)
        bench.on_gpu = frozenset(line for line, (e, _) in self.entries.items() if e.needs == "gpu")
        lab.watch(steps)
        self.inspected: dict[Order, tuple[Trial, list[Hypothesis]]] = {}
        self.unimportable: list[Trial] = []  # discovered steps that fail alone, in an ordinary way

    @property
    def steps(self) -> Order:
        """Without those of our own choosing that turned out not to import."""
        return tuple(step for step in self.problem.steps if step not in self.explorer.excused)

    @property
    def every_order(self) -> bool:
        limit = EXHAUSTIVE_UP_TO if self.bench.request.exhaustive else EVERY_ORDER_UP_TO
        return len(self.steps) <= limit and not self.selection.orders

    def search(self) -> None:
        bench, explorer = self.bench, self.explorer
        bench.share = lambda: SEARCH_SHARE if explorer.failures.found else 1
        with contextlib.suppress(Stopped):
            bench.watcher.stage("Each step alone")
            explorer.try_alone(self._excuse)
            self._refuse_missing_modules()
            bench.watcher.stage("Import orders")
            bench.spare_work = self.inspect_one
            if self.every_order:
                explorer.try_every_order(traced=1 + self._reverse_may_differ())
            elif self.selection.orders:
                explorer.try_orders(self.selection.orders)
            else:
                solos = self.solos()
                usable = {step: solos[step] for step in explorer.usable_steps if step in solos}
                explorer.try_plan(likely_pairs(usable, bench.files))
            explorer.find_safe_order()
        bench.share, bench.spare_work = lambda: 1, lambda: False
        # The user's own lines may write a file, and a fix must not fail for a collision over it.
        own = (line for line in self.problem.lines if line not in self.entries)
        if not all(names_in(line).only_imports for line in own):
            bench.jobs = 1

    def inspect_one(self) -> bool:
        """Look for what could go wrong in a trial that passed. False if none is left."""
        passed = [trial for trial in self.lab.trials.values() if trial.passed and trial.effects]
        waiting = [trial for trial in passed if trial.trace] or passed
        trial = next((each for each in waiting if each.lines not in self.inspected), None)
        if trial:
            self.inspected[trial.lines] = trial, hypotheses(self.case(trial))
        return bool(trial)

    def solos(self) -> dict[str, Trial]:
        """The run of each line that passes alone."""
        trials = {
            line: self.lab.trials.get(self.problem.alone(line)) for line in self.problem.lines
        }
        return {line: trial for line, trial in trials.items() if trial and trial.passed}

    def case(
        self,
        trial: Trial,
        alone: bool = False,
        lazy: Trial | None = None,
        helpers: tuple[str, ...] = (),
    ) -> Case:
        solos = self.solos()
        crashes = sorted((c for c in trial.crashes if c.signal != "SIGKILL"), key=lambda c: c.child)
        return Case(
            trial,
            self.bench.files,
            twins={} if alone else {line: solos[line] for line in trial.lines if line in solos},
            crash=next(iter(crashes), None),
            lazy=lazy,
            environment=self.bench.environment,
            labels=self.labels,
            alone=alone,
            helpers=tuple(solos[step] for step in helpers if step in solos),
        )

    def name(self, line: str) -> str:
        return self.labels.get(line) or (
            short(line) if names_in(line).module else f"`{short(line)}`"
        )

    def _reverse_may_differ(self) -> bool:
        """A shared name or unique symbol shows either way round. A step's effect on the scope in
        which others look symbols up shows only in what comes after it."""
        solos = self.solos()
        for trace in (solos[step].trace for step in self.steps[1:] if step in solos):
            if trace and max(trace.global_scope.values(), default=STARTUP) != STARTUP:
                return True
        return False

    def _runnable(self, stack: contextlib.ExitStack) -> Iterator[tuple[Entry, str]]:
        bench = self.bench
        steps = [step for step in self.selection.steps if step not in self.selection.labels]
        found = (
            exercises_for(steps, bench.installed) if bench.request.config.builtin_exercises else []
        )
        wants_display = any(entry.needs == "display" for entry, _ in found)
        if display := wants_display and stack.enter_context(private_display()):
            bench.environment = use_display(bench.environment, display)
        lacking = {
            "display": None if display else "needs Xvfb",
            "gl": None if bench.environment.get("MUJOCO_GL") else "needs MUJOCO_GL",
            "gpu": None if has_gpu() else "needs a GPU",
        }
        for entry, step in found:
            if reason := lacking.get(entry.needs or ""):
                self.not_exercised[entry.name] = reason
            elif entry.exercise not in (*self.selection.steps, *self.selection.then):
                yield entry, step

    def _excuse(self, line: str) -> bool:
        """Whether a line of our own choosing that fails alone is no finding."""
        is_optional = line in self.selection.optional
        is_discovered = is_optional or (self.selection.discovered and line in self.problem.steps)
        if not is_discovered and line not in self.entries:
            return False
        trial = self.lab.trials.get(order := self.problem.alone(line)) or self.lab.failed[order]
        best = next(iter(hypotheses(self.case(trial, alone=True))), None)
        is_native = best and best.score >= LIKELY and best.mechanism not in NOT_NATIVE
        if trial.outcome == "signal" or (is_native and not (is_optional and trial.exception)):
            return False
        if trial.outcome != "hang" and self.bench.jobs > 1 and self.lab.retry(order).passed:
            return False  # it may only have collided with another trial
        if is_discovered:
            self.unimportable.append(trial)
        else:
            raised = trial.exception
            why = (
                f"raises {raised.type}"
                if raised
                else "hangs"
                if trial.outcome == "hang"
                else "exits"
            )
            self.not_exercised[self.entries[line][0].name] = f"{why} by itself"
        return True

    def _refuse_missing_modules(self) -> None:
        for failure in self.explorer.failures.found:
            raised = self.lab.failed[failure.lines].exception
            if (
                raised
                and raised.type == "ModuleNotFoundError"
                and len(raised.frames) == 1
                and not failure.helpers
                and failure.alone
            ):
                raise not_installed(raised.module or raised.message, self.bench.installed)
