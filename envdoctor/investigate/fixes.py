"""Combine one cure for each fault, and verify the result in the very form that will be printed."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from envdoctor.errors import Stopped
from envdoctor.fixes.script import wrapped_step
from envdoctor.investigate.faults import Fault
from envdoctor.investigate.options import Option, Options, find_options
from envdoctor.investigate.orders import Search
from envdoctor.investigate.releases import Releases, ReleaseSearch
from envdoctor.model.change import Change, Isolate, Pin, Reorder
from envdoctor.model.experiment import TRACED, Experiment, Observe
from envdoctor.model.hypothesis import Concern
from envdoctor.model.workload import Order
from envdoctor.probe.runner import Runner
from envdoctor.search.model import RAREST_RATE, Failure, repeats_to_see
from envdoctor.search.partition import partition

MOST_VERIFIED = 2  # for a single fault; several faults get one fix between them
OPTIONS_COMBINED = 3  # the best of each fault
MOST_COMBINATIONS_RANKED = 1000  # their number grows exponentially with the faults
MOST_COMBINATIONS_TRIED = 8
STEPS_PRINTED = 4  # with more steps than this, a fix shows only those that it is about

_Combination = tuple[Option, ...]  # one for each fault


@dataclass(frozen=True)
class Fix:
    changes: tuple[Change, ...]
    whole: Order  # every step and check, as the fix's command runs them
    printed: Order  # those of them that the lines to paste hold
    moves_the_clash: bool = False

    def is_made_of(self, change: Change) -> bool:
        """A fix's own Reorder holds every step, where an option's holds only a few."""
        if isinstance(change, Reorder):
            return all(isinstance(each, Reorder) for each in self.changes)
        return self.changes == (change,)


@dataclass(frozen=True)
class Fixes:
    verified: tuple[Fix, ...] = ()  # best first; each cures every fault
    options: Mapping[Fault, Options] = field(default_factory=dict)
    releases: Mapping[Fault, Releases] = field(default_factory=dict)
    rejected: tuple[Change, ...] = ()  # each cured a single fault, but then another line failed

    def without(self, changes: Sequence[Change]) -> "Fixes":
        verified = (fix for fix in self.verified if not any(map(fix.is_made_of, changes)))
        rejected = (change for change in self.rejected if change not in changes)
        return replace(self, verified=tuple(verified), rejected=tuple(rejected))


def find_fixes(faults: Sequence[Fault], search: Search, runner: Runner) -> Fixes:
    """With no time left, it returns what it has."""
    finder = _FixFinder(faults, search, runner)
    with contextlib.suppress(Stopped):
        if faults:
            finder.find()
    return finder.found


def partial_fix(option: Option, fault: Fault, search: Search) -> Fix:
    """For a cure of one fault, where nothing makes the whole set pass."""
    steps = search.known.steps
    if isinstance(option.change, Reorder):
        steps = option.change.order
    printed = _printed(steps, (option.change,), [fault], search)
    return Fix((option.change,), (), printed, option.moves_the_clash)


class _FixFinder:
    def __init__(self, faults: Sequence[Fault], search: Search, runner: Runner) -> None:
        self._faults, self._search, self._runner = faults, search, runner
        self._known, self._target = search.known, search.target
        self._failures = [failure for fault in faults for failure in fault.failures]
        self._repeats = max((failure.tally.repeats for failure in self._failures), default=1)
        self.found = Fixes()

    def find(self) -> None:
        for fault in self._faults:
            found = find_options(fault, self._runner, wants_all=not self._target.selection.is_brief)
            self.found = replace(self.found, options={**self.found.options, fault: found})
        if self._target.request.try_versions:
            self._find_releases(ReleaseSearch(self._target.files.installed, self._runner))
        self._verify_combinations()
        if not self.found.verified and not any(failure.alone for failure in self._failures):
            self._add(self._isolate_what_has_no_cure() or self._isolate({}))

    def _add(self, fix: Fix | None) -> None:
        if fix:
            self.found = replace(self.found, verified=(*self.found.verified, fix))

    def _find_releases(self, search: ReleaseSearch) -> None:
        def suits_the_whole(pin: Pin) -> bool:
            """With other faults standing, the whole set can only be tried in a combination."""
            whole = self._target.experiment(self._with_exercises(self._known.steps), [pin])
            return len(self._faults) > 1 or self._all_pass([whole], "try a release on all steps")

        for fault in self._faults:
            releases = {**self.found.releases, fault: search.find(fault, suits_the_whole)}
            self.found = replace(self.found, releases=releases)

    def _cures(self, fault: Fault) -> list[Option]:
        """Where a package does not fit by itself, the right release comes before a loader trick."""
        cures = list(self.found.options[fault].cures)
        if pins := self.found.releases.get(fault, Releases()).pins:
            cures += [Option(pin, fault.first.failure.lines) for pin in pins]
            is_mismatch = fault.first.failure.alone
            cures.sort(key=lambda each: (is_mismatch and each.change not in pins, each.rank))
        return cures

    def _verify_combinations(self) -> None:
        if len(self._faults) > 1:
            self._verify_for_several_faults()
        else:
            self._verify_for_one_fault()

    def _verify_for_several_faults(self) -> None:
        for combination in self._combinations():
            if fix := self._verify(combination):
                self._add(fix)
                return

    def _verify_for_one_fault(self) -> None:
        most = 1 if self._target.selection.is_replay else MOST_VERIFIED
        for option in self._cures(self._faults[0]):
            if len(self.found.verified) < most or isinstance(option.change, Pin):
                if fix := self._verify((option,)):
                    self._add(fix)
                else:
                    self.found = replace(self.found, rejected=(*self.found.rejected, option.change))

    def _combinations(self) -> list[_Combination]:
        best_of_each = [self._cures(fault)[:OPTIONS_COMBINED] for fault in self._faults]
        combinations = itertools.islice(itertools.product(*best_of_each), MOST_COMBINATIONS_RANKED)
        return sorted(combinations, key=_total_rank)[:MOST_COMBINATIONS_TRIED]

    def _verify(self, combination: _Combination) -> Fix | None:
        arranged = self._arrange(dict(zip(self._faults, combination, strict=True)))
        if not arranged:
            return None
        steps, changes = arranged
        whole = (*steps, *self._checks())
        printed = _printed(steps, changes, self._faults, self._search)
        printed_steps = tuple(line for line in printed if line in steps)
        experiments = [
            self._experiment(self._with_exercises(steps), changes),
            self._experiment(self._known.with_exercises(printed_steps), changes),
            self._experiment(whole, changes, Observe.NOTHING),
            self._experiment(printed, changes, Observe.NOTHING),
        ]
        if not self._all_pass(experiments, "verify a fix"):
            return None
        if not all(self._keeps_passing(option) for option in combination):
            return None
        return Fix(changes, whole, printed, any(each.moves_the_clash for each in combination))

    def _arrange(self, chosen: Mapping[Fault, Option]) -> tuple[Order, tuple[Change, ...]] | None:
        """The changes, and an order of the steps that avoids each failure that they do not cure."""
        changes = list(dict.fromkeys(option.change for option in chosen.values()))
        cures = [change for change in changes if not isinstance(change, Reorder)]
        uncured = [
            failure
            for fault, option in chosen.items()
            for failure in fault.failures
            if isinstance(option.change, Reorder) or not self._is_cured(failure, cures)
        ]
        if not (steps := self._order_avoiding(uncured)):
            return None
        rules = [change.rule for change in changes if isinstance(change, Reorder)]
        if uncured and not rules:  # the order matters, though no rule for two steps says how
            rules = [None]
        return steps, (*(Reorder(steps, rule) for rule in dict.fromkeys(rules)), *cures)

    def _is_cured(self, failure: Failure, changes: Sequence[Change]) -> bool:
        experiment = self._target.experiment(failure.lines, changes)
        traced = replace(experiment, observe=TRACED)
        if self._repeats == 1 and self._runner.has_passed(traced):
            return True
        return self._all_pass([experiment], "see that a fix cures each failure")

    def _order_avoiding(self, failures: Sequence[Failure]) -> Order | None:
        known = self._known
        if not failures:
            return known.steps
        if len(failures) == len(self._failures) and (safe := known.passing_order(known.steps)):
            return safe
        return known.order_avoiding(failures, known.steps)

    def _keeps_passing(self, option: Option) -> bool:
        """Where libraries still overlap, one pass may have been luck."""
        if option.clash_left <= Concern.ROUTINE:
            return True
        experiment = self._experiment(option.lines, [option.change])
        why = "catch a failure that comes and goes, under a fix"
        trials = self._runner.repeat(experiment, repeats_to_see(RAREST_RATE), why)
        return all(trial.passed for trial in trials)

    def _isolate_what_has_no_cure(self) -> Fix | None:
        cures = {fault: self.found.options[fault].cures for fault in self._faults}
        chosen = {fault: options[0] for fault, options in cures.items() if options}
        if len(self._faults) == 1 or not chosen:
            return None
        return self._isolate(chosen)

    def _isolate(self, chosen: Mapping[Fault, Option]) -> Fix | None:
        """Apply these cures, and split the lines over separate processes for the other faults."""
        if not (arranged := self._arrange(chosen)):
            return None
        steps, changes = arranged
        left = [each for fault in self._faults if fault not in chosen for each in fault.failures]
        parts = partition(self._with_exercises(steps), left, self._known)
        script, whole = self._target.script, (*steps, *self._checks())
        own_parts = [frozenset(script.step(n) for n in part if n in whole) for part in parts]
        if len(parts) < 2 or not all(own_parts):
            return None
        experiments = [self._experiment(part, changes) for part in parts]
        changes = (*changes, Isolate(tuple(own_parts)))
        experiments.append(self._experiment(whole, changes, Observe.NOTHING))
        if not self._all_pass(experiments, "verify a fix with separate processes"):
            return None
        return Fix(changes, whole, whole)

    def _experiment(
        self, lines: Order, changes: Sequence[Change], observe: Observe = Observe.LINES
    ) -> Experiment:
        """The lines are in order already, and without the Reorder, known trials are reused."""
        others = (change for change in changes if not isinstance(change, Reorder))
        return self._target.experiment(lines, others, observe)

    def _all_pass(self, experiments: Sequence[Experiment], why: str) -> bool:
        if not all(trial.passed for trial in self._runner.stream(experiments, why)):
            return False
        for experiment in experiments:
            trials = self._runner.repeat(experiment, self._repeats, why)
            if not all(trial.passed for trial in trials):
                return False
        return True

    def _checks(self) -> Order:
        return tuple(line for line in self._known.problem.checks if line not in self._known.excused)

    def _with_exercises(self, steps: Order) -> Order:
        """Even those that fail alone, since the fix must cure them too."""
        exercises = self._known.problem.exercises_after(steps)
        return (*steps, *(line for line in exercises if line not in self._known.excused))


def _total_rank(combination: _Combination) -> list[int]:
    """Each part of an option's rank, summed over the options."""
    ranks = [option.rank for option in combination]
    return [sum(parts) for parts in zip(*ranks, strict=True)]


def _printed(
    steps: Order, changes: Sequence[Change], faults: Sequence[Fault], search: Search
) -> Order:
    """The steps that a fix is about, any exercise that it goes around, and what those need."""
    problem, script = search.known.problem, search.target.script
    whole = script.arranged((*steps, *problem.exercises_after(steps)))
    wanted = set(steps)
    has_no_rule = any(isinstance(change, Reorder) and not change.rule for change in changes)
    if len(steps) > STEPS_PRINTED and not has_no_rule:
        wanted &= {problem.owner(line) for fault in faults for line in fault.lines}
    wrapped = (wrapped_step(change, whole.steps) for change in changes)
    wanted |= {step.code for step in wrapped if step}
    wanted = {needed for line in wanted for needed in problem.alone(line)}
    return tuple(line for line in whole.lines if line in wanted)
