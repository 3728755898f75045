"""Verify candidates on all the steps, in the very form in which they will be printed."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from envdoctor.changes.code import wrapped_step
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.model.candidate import Candidate, Status
from envdoctor.model.change import Change, Isolate, Pin, Reorder, Rule
from envdoctor.model.experiment import TRACED, Experiment, Observe
from envdoctor.model.hypothesis import Concern
from envdoctor.model.workload import Order, Role
from envdoctor.orders.search import Search
from envdoctor.probe.runner import Runner
from envdoctor.remedies.propose import propose_changes
from envdoctor.remedies.rank import drawbacks, is_final, ranked
from envdoctor.remedies.sift import sift
from envdoctor.search.partition import partition
from envdoctor.search.records import RAREST_RATE, Failure, repeats_to_see
from envdoctor.search.rules import obeying

BEST_COMBINED = 3  # of the candidates of each diagnosis
MOST_COMBINATIONS_RANKED = 1000  # their number grows exponentially with the diagnoses
MOST_COMBINATIONS_TRIED = 8
STEPS_PRINTED = 4  # with more steps than this, a fix shows only those that it is about

_Choice = Mapping[Diagnosis, Candidate]


class StepVerifier:
    """It updates the lists that it is given, so they are valid even if the runner stops it."""

    def __init__(
        self,
        candidates: Mapping[Diagnosis, list[Candidate]],
        search: Search,
        runner: Runner,
        on_fix: Callable[[Candidate, Diagnosis], object],
    ) -> None:
        self._candidates, self._runner, self._on_fix = candidates, runner, on_fix
        self._search, self._known, self._target = search, search.known, search.target
        self._failures = [failure for diagnosis in candidates for failure in _failures(diagnosis)]
        self._repeats = max(failure.tally.repeats for failure in self._failures)

    def sift(self, wants_all: bool = False) -> None:
        """Add the proposals that are worth trying. A joint fix needs a choice for each failure."""
        wants_all |= self._target.effort.verifies_alternatives or len(self._candidates) > 1
        for diagnosis, own in self._candidates.items():
            own += sift(diagnosis, self._search, self._runner, wants_all, known=own)

    def verify(self) -> None:
        """Verify the best fixes of one diagnosis, or one joint fix for several."""
        if len(self._candidates) > 1:
            is_fixed = self._add_joint(next(filter(None, map(self._verify, self._choices())), None))
        elif not (is_fixed := self._verify_each(*self._candidates)):
            self.sift(wants_all=True)
            is_fixed = self._verify_each(*self._candidates)
        if is_fixed:
            return
        best: _Choice = {}
        if len(self._candidates) > 1:
            best = {
                diagnosis: some[0]
                for diagnosis in self._candidates
                if (some := self._best(diagnosis))
            }
        can_be_split = not any(failure.alone for failure in self._failures)
        if can_be_split and self._add_joint((best and self._isolate(best)) or self._isolate({})):
            return
        for diagnosis, candidate in best.items():
            self._offer_by_itself(diagnosis, candidate)

    def suits_all(self, pins: Sequence[Pin]) -> bool:
        """Return whether all the steps pass with these releases.

        With other failures standing, the steps can only be tried with a joint fix.
        """
        whole = self._target.experiment(self._with_exercises(self._known.steps), pins)
        return len(self._candidates) > 1 or self._all_pass([whole], "try a release on all steps")

    def _best(self, diagnosis: Diagnosis) -> list[Candidate]:
        promising = (
            candidate
            for candidate in self._candidates[diagnosis]
            if candidate.status is Status.PROMISING and self._can_be_pasted(candidate.changes)
        )
        return ranked(promising, is_mismatch=diagnosis.evidence.alone)

    def _can_be_pasted(self, changes: Sequence[Change]) -> bool:
        """Return False if one goes around a built-in exercise, which the user's program lacks."""
        steps = self._target.script.steps
        wrapped = filter(None, (wrapped_step(change, steps) for change in changes))
        return all(step.role is not Role.EXERCISE for step in wrapped)

    def _verify_each(self, diagnosis: Diagnosis) -> bool:
        own, effort, verified = self._candidates[diagnosis], self._target.effort, 0
        wanted = 1 + effort.alternatives if effort.verifies_alternatives else 1
        for candidate in self._best(diagnosis):
            if candidate.breaks_another_line or (
                verified >= wanted and not candidate.includes(Pin)
            ):
                continue
            fix = self._verify({diagnosis: candidate})
            own[own.index(candidate)] = fix or replace(candidate, breaks_another_line=True)
            if fix and not verified:
                self._on_fix(fix, diagnosis)
            verified += bool(fix)
        if verified and not effort.verifies_alternatives:
            own += self._alternatives(diagnosis)[: effort.alternatives]
        return bool(verified)

    def _alternatives(self, diagnosis: Diagnosis) -> list[Candidate]:
        """Return the other proposals as untried, apart from those that are known to be poor."""
        own = self._candidates[diagnosis]
        good = [
            candidate
            for candidate in self._best(diagnosis)
            if is_final(candidate) and not candidate.breaks_another_line
        ]
        poor = {
            change for candidate in own if candidate not in good for change in candidate.changes
        }
        return [
            Candidate((change,), printed=self._printed(self._known.steps, [change], [diagnosis]))
            for change in propose_changes(diagnosis)
            if change not in poor and self._can_be_pasted([change])
        ]

    def _offer_by_itself(self, diagnosis: Diagnosis, candidate: Candidate) -> None:
        """Give it lines to print, since nothing makes all the steps pass."""
        (change, *_), own = candidate.changes, self._candidates[diagnosis]
        steps = change.order if isinstance(change, Reorder) else self._known.steps
        printed = self._printed(steps, [change], [diagnosis])
        own[own.index(candidate)] = replace(candidate, printed=printed)

    def _add_joint(self, fix: Candidate | None) -> bool:
        if fix:
            for own in self._candidates.values():
                own.append(replace(fix, is_joint=True))
            self._on_fix(fix, next(iter(self._candidates)))
        return bool(fix)

    def _choices(self) -> Iterator[_Choice]:
        """Yield ways to take one candidate of each diagnosis, by the sum of their drawbacks."""

        def total(chosen: Sequence[Candidate]) -> list[int]:
            return [sum(parts) for parts in zip(*map(drawbacks, chosen), strict=True)]

        every = itertools.product(
            *(self._best(diagnosis)[:BEST_COMBINED] for diagnosis in self._candidates)
        )
        some = sorted(itertools.islice(every, MOST_COMBINATIONS_RANKED), key=total)
        for chosen in some[:MOST_COMBINATIONS_TRIED]:
            yield dict(zip(self._candidates, chosen, strict=True))

    def _verify(self, chosen: _Choice) -> Candidate | None:
        if not (arranged := self._arrange(chosen)):
            return None
        steps, changes = arranged
        whole = (*steps, *self._checks())
        printed = self._printed(steps, changes, list(chosen))
        printed_steps = tuple(line for line in printed if line in steps)
        experiments = [
            self._experiment(self._with_exercises(steps), changes),
            self._experiment(self._known.with_exercises(printed_steps), changes),
            self._experiment(whole, changes, Observe.NOTHING),
            self._experiment(printed, changes, Observe.NOTHING),
        ]
        if not self._all_pass(experiments, "verify a fix"):
            return None
        if not all(map(self._keeps_passing, chosen.values())):
            return None
        clash_left = max(candidate.clash_left for candidate in chosen.values())
        reason = next((candidate.reason for candidate in chosen.values() if candidate.reason), None)
        status = Status.VERIFIED_ON_STEPS
        return Candidate(changes, status, reason, None, whole, printed, clash_left)

    def _arrange(self, chosen: _Choice) -> tuple[Order, tuple[Change, ...]] | None:
        """Return an order that avoids each failure which the changes do not cure, and them."""
        changes = dict.fromkeys(
            change for candidate in chosen.values() for change in candidate.changes
        )
        cures = [change for change in changes if not isinstance(change, Reorder)]
        rules = [change.rule for change in changes if isinstance(change, Reorder)]
        uncured = [
            failure
            for diagnosis, candidate in chosen.items()
            for failure in _failures(diagnosis)
            if candidate.includes(Reorder) or not self._is_cured(failure, cures)
        ]
        if not (steps := self._order_avoiding(uncured, rules)):
            return None
        if uncured and not rules:  # the order matters, though no rule for two steps says how
            rules = [None]
        return steps, (*(Reorder(steps, rule) for rule in dict.fromkeys(rules)), *cures)

    def _is_cured(self, failure: Failure, changes: Sequence[Change]) -> bool:
        experiment = self._target.experiment(failure.lines, changes)
        return self._all_pass([experiment], "see that a fix cures each failure")

    def _has_passed_traced(self, experiment: Experiment) -> bool:
        """Return whether a traced pass makes this untraced trial needless."""
        traced = self._runner.trials_of(replace(experiment, observe=TRACED))
        is_enough = self._repeats == 1 and experiment.observe is Observe.LINES
        return is_enough and bool(traced) and all(trial.passed for trial in traced)

    def _order_avoiding(
        self, failures: Sequence[Failure], rules: Sequence[Rule | None]
    ) -> Order | None:
        known = self._known
        if not failures:
            return known.steps
        if len(failures) == len(self._failures) and (safe := known.passing_order(known.steps)):
            return safe
        if order := known.order_avoiding(failures, known.steps):
            return order
        # A step may import the other one itself, and work all the same if it comes first.
        match rules:
            case [Rule() as rule]:
                return obeying(rule, known.steps, known)
        return None

    def _keeps_passing(self, candidate: Candidate) -> bool:
        """Repeat a candidate with which libraries still overlap, since one pass may be luck."""
        if candidate.clash_left <= Concern.ROUTINE:
            return True
        experiment = self._experiment(candidate.lines, candidate.changes)
        why = "catch a failure that comes and goes, under a fix"
        trials = self._runner.repeat(experiment, repeats_to_see(RAREST_RATE), why)
        return all(trial.passed for trial in trials)

    def _isolate(self, chosen: _Choice) -> Candidate | None:
        """Apply these candidates, and split the lines over processes for the other failures."""
        if not (arranged := self._arrange(chosen)):
            return None
        steps, changes = arranged
        left = [diagnosis for diagnosis in self._candidates if diagnosis not in chosen]
        failures = [failure for diagnosis in left for failure in _failures(diagnosis)]
        parts = partition(self._with_exercises(steps), failures, self._known)
        script, whole = self._target.script, (*steps, *self._checks())
        own_parts = [frozenset(script.step(n) for n in part if n in whole) for part in parts]
        if len(parts) < 2 or not all(own_parts):
            return None
        experiments = [self._experiment(part, changes) for part in parts]
        changes = (*changes, Isolate(tuple(own_parts)))
        experiments.append(self._experiment(whole, changes, Observe.NOTHING))
        if not self._all_pass(experiments, "verify a fix with separate processes"):
            return None
        return Candidate(changes, Status.VERIFIED_ON_STEPS, lines=whole, printed=whole)

    def _experiment(
        self, lines: Order, changes: Sequence[Change], observe: Observe = Observe.LINES
    ) -> Experiment:
        """Return the experiment, without any Reorder.

        The lines are in order already, and without the Reorder, known trials are reused.
        """
        others = (change for change in changes if not isinstance(change, Reorder))
        return self._target.experiment(lines, others, observe)

    def _all_pass(self, experiments: Sequence[Experiment], why: str) -> bool:
        experiments = list(itertools.filterfalse(self._has_passed_traced, experiments))
        if not all(trial.passed for trial in self._runner.stream(experiments, why)):
            return False
        for experiment in experiments:
            trials = self._runner.repeat(experiment, self._repeats, why)
            if not all(trial.passed for trial in trials):
                return False
        return True

    def _checks(self) -> Order:
        return tuple(
            line for line in self._known.problem.checks if line not in self._known.left_out
        )

    def _with_exercises(self, steps: Order) -> Order:
        """Add even those that fail alone, since the fix must cure them too."""
        exercises = self._known.problem.exercises_after(steps)
        return (*steps, *(line for line in exercises if line not in self._known.left_out))

    def _printed(
        self, steps: Order, changes: Sequence[Change], diagnoses: Sequence[Diagnosis]
    ) -> Order:
        """Return the steps that a fix is about, any check that it wraps, and what those need."""
        problem = self._known.problem
        whole = self._target.script.arranged((*steps, *problem.exercises_after(steps)))
        wanted = set(steps)
        has_no_rule = any(isinstance(change, Reorder) and not change.rule for change in changes)
        if len(steps) > STEPS_PRINTED and not has_no_rule:
            involved = (line for diagnosis in diagnoses for line in diagnosis.lines_involved)
            wanted &= set(map(problem.owner, involved))
        wrapped = (wrapped_step(change, whole.steps) for change in changes)
        wanted |= {step.code for step in wrapped if step}
        wanted = {needed for line in wanted for needed in problem.alone(line)}
        return tuple(line for line in whole.lines if line in wanted)


def _failures(diagnosis: Diagnosis) -> list[Failure]:
    return [case.failure for case in diagnosis.script_cases]
