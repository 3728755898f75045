"""Try the candidates of one failure on the command, in the form in which they would be written."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envdoctor.changes.guard import guards_of
from envdoctor.commands.fix.aiming import aimed_at_command, packages_involved
from envdoctor.commands.fix.apply import Applier
from envdoctor.errors import Stopped
from envdoctor.model.candidate import Candidate, Patch, Status
from envdoctor.model.change import Change, OnImport, Reorder, Substitute
from envdoctor.model.program import Interpreted
from envdoctor.model.trial import Trial
from envdoctor.patch.import_trials import ImportTrials
from envdoctor.patch.move_settings import CannotPlace
from envdoctor.patch.plan import Planner
from envdoctor.probe.runner import Runner
from envdoctor.remedies.rank import best_on_command, ranked
from envdoctor.remedies.releases import ReleaseSearch
from envdoctor.remedies.sift import sift
from envdoctor.replay.command_case import CommandCase
from envdoctor.replay.command_runs import failure_in
from envdoctor.replay.inquiry import Inquiry
from envdoctor.request import Request

MOST_TRIED = 4  # candidates on the command, for one failure


class CommandVerifier:
    def __init__(
        self,
        inquiry: Inquiry,
        case: CommandCase,
        earlier: "CommandVerifier | None",
        applier: Applier,
        request: Request,
        runner: Runner,
    ) -> None:
        """`earlier` has found the fix with which the command got as far as this failure."""
        self._inquiry, self._case, self._earlier = inquiry, case, earlier
        self._applier, self._request, self._runner = applier, request, runner
        self._process = inquiry.incident.python or Interpreted()
        self._diagnosis, self._candidates = inquiry.diagnosis, list(inquiry.candidates)
        self._tried, self._is_settled = 0, False

    @property
    def best(self) -> Candidate | None:
        return best_on_command(self._candidates)

    def verify(self) -> Inquiry:
        """Return the inquiry with what the command made of each candidate."""
        incident, search = self._inquiry.incident, self._case.search
        if not incident.files or not incident.environment or not incident.python:
            return self._inquiry
        self._files = incident.files
        environment = search.target.environment if search else incident.environment
        self._trials = ImportTrials(self._process, environment, self._files.installed, self._runner)
        planner = self._earlier._planner if self._earlier else None
        self._planner: Planner = Planner(
            incident.command, self._process, self._files, self._trials, planner
        )
        with contextlib.suppress(Stopped):
            self._try_in_turn()
            if not self._is_settled:
                self._try_other_diagnoses()
            if not self._is_settled and not self.best and self._request.try_versions:
                self._try_releases()
        for candidate in list(self._candidates):
            if candidate.status is Status.GETS_FURTHER and candidate is not self.best:
                self._update(candidate, _failed(candidate, "the command then fails in another way"))
        return replace(self._inquiry, diagnosis=self._diagnosis, candidates=self._candidates)

    def _try_in_turn(self) -> None:
        """Those that must move a setting of the project's come after the others."""
        for may_move in (False, True):
            for candidate in self._promising():
                if self._is_settled or self._tried == MOST_TRIED:
                    return
                self._update(candidate, self._try(candidate, may_move))
                if self._is_settled:
                    return

    def _promising(self) -> Iterator[Candidate]:
        """Yield the best one, and if that will not do, sift every other change and go on."""

        def left() -> list[Candidate]:
            statuses = (Status.VERIFIED_ON_STEPS, Status.PROMISING)
            return [one for one in self._ranked() if one.status in statuses and not one.is_joint]

        yield from (first := left()[:1])
        if self._case.search:
            known = set(map(_essence, self._candidates))
            sifted = sift(self._diagnosis, self._case.search, self._runner, wants_all=True)
            self._candidates += [one for one in sifted if _essence(one) not in known]
        yield from (candidate for candidate in left() if candidate not in first)

    def _try_other_diagnoses(self) -> None:
        """Where a failure of the replay has no cause to test, only its cure can tie it to this."""
        own, examination = self._diagnosis, self._inquiry.examination
        if not examination or own.script_cases or own.proof or self.best:
            return
        own_candidates = self._candidates
        try:
            for other in (diagnosis for diagnosis in examination.diagnoses if not diagnosis.proof):
                self._diagnosis, self._candidates = other, list(examination.candidates[other])
                self._try_in_turn()
                if self.best:
                    return
        finally:
            if not self.best:
                self._diagnosis, self._candidates = own, own_candidates

    def _try_releases(self) -> None:
        """For a failure that only the command has. For any other, the replay has looked already."""
        if not self._diagnosis.script_cases:
            releases = ReleaseSearch(self._files.installed, self._runner)
            self._candidates += releases.find(self._diagnosis, suits_all=lambda _: True)
            self._tried = 0
            self._try_in_turn()

    def _try(self, candidate: Candidate, may_move: bool) -> Candidate:
        """Return it as it is, if it cannot be tried in this turn."""
        aimed = aimed_at_command(candidate, self._diagnosis, self._case.script, self._process)
        is_code = all(isinstance(change, OnImport) for change in aimed)
        has_a_fix = self.best and self.best.passes_on_command
        if not aimed or (has_a_fix and not is_code):
            return candidate
        so_far = self._earlier.best if self._earlier else None
        fix = replace(candidate, aimed=aimed)
        if so_far:
            fix = replace(candidate, aimed=(*so_far.aimed, *aimed), lines=())
        try:
            fix = replace(fix, patch=self._patch(aimed, so_far, may_move))
        except CannotPlace as error:
            return _failed(fix, str(error)) if may_move else candidate
        self._tried += 1
        try:
            fix = self._run(fix)
        except Stopped:
            fix = replace(fix, status=Status.UNFINISHED, reason=None)
        is_final = fix.passes_on_command and is_code
        self._is_settled |= (
            is_final or fix.status is Status.UNFINISHED or bool(self._applier.problem)
        )
        return fix

    def _patch(
        self, aimed: Sequence[Change], so_far: Candidate | None, may_move: bool
    ) -> Patch | None:
        """Return None where the guards go by the start-up hook. Raises CannotPlace."""
        guards = [change for change in aimed if isinstance(change, OnImport)]
        on_top_of = so_far.patch if so_far else None
        if not guards:
            return on_top_of
        involved = packages_involved(self._diagnosis, self._case.script)
        is_hooked = so_far and not on_top_of and any(isinstance(c, OnImport) for c in so_far.aimed)
        if self._request.into == "project" and not is_hooked:
            patch = self._planner.plan(guards, involved, self._diagnosis.id, on_top_of, may_move)
            if patch:
                return patch
        self._planner.check_hook(guards, involved)
        return None

    def _run(self, fix: Candidate) -> Candidate:
        """If the fix is to be written, its last pass is that of the files as written."""
        changes = (*fix.aimed, Substitute(fix.patch.edits)) if fix.patch else fix.aimed

        def outcome(passes: int) -> Candidate | None:
            trials = self._case.trials(changes, passes, "try a fix")
            return next(filter(None, (self._unless_passed(fix, trial) for trial in trials)), None)

        if failure := outcome(1):
            return failure
        passes = max(self._case.least_passes, self._case.tally().repeats)
        return (
            outcome(passes - 1)
            or self._applier.apply(fix, self._case, self._files)
            or outcome(passes)
            or replace(fix, status=Status.VERIFIED_ON_COMMAND)
        )

    def _unless_passed(self, fix: Candidate, trial: Trial) -> Candidate | None:
        """Return the fix with its status, unless this trial counts as a pass."""
        if reason := self._objection(fix, trial):
            return _failed(fix, reason)
        if trial.passed:
            return None
        ending = failure_in(trial)
        # No other candidate would get past an ordinary error of the program's own.
        self._is_settled |= bool(ending and ending.evidence.is_plain)
        return replace(fix, status=Status.GETS_FURTHER)

    def _objection(self, fix: Candidate, trial: Trial) -> str | None:
        if self._case.is_same_failure(trial) or not trial.program:
            return "the command still fails"
        involved = packages_involved(self._diagnosis, self._case.script)
        guards = guards_of(fix.aimed, self._files.installed.python.prefix)
        for guard in guards:
            if deed := self._trials.comes_too_early(guard, involved, trial.program):
                return f"it would come before the program {deed}"
        pythons = trial.program.pythons.values()
        wanted = involved | {guard.imported_package for guard in guards}
        for python in pythons:  # the damage has only moved, or the guard itself fails
            unfinished = () if trial.passed else python.unfinished_imports[-1:]
            if broken := wanted.intersection((*unfinished, *python.failed_imports)):
                return f"the import of {min(broken)} then fails"
        reached = {imported.package for python in pythons for imported in python.imports}
        if not involved.intersection(one.package for one in self._process.imports) <= reached:
            return "the command then ends before the failing import; can it be run twice?"
        return None

    def _ranked(self) -> list[Candidate]:
        return ranked(self._candidates, is_mismatch=self._diagnosis.evidence.alone)

    def _update(self, old: Candidate, new: Candidate) -> None:
        self._candidates[self._candidates.index(old)] = new


def _failed(candidate: Candidate, reason: str) -> Candidate:
    return replace(candidate, status=Status.FAILED, reason=reason)


def _essence(candidate: Candidate) -> frozenset[object]:
    """A verified order holds every step, where a proposed one holds only a few."""
    return frozenset(one.rule if isinstance(one, Reorder) else one for one in candidate.changes)
