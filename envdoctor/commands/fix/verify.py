"""Try the candidates of one failure on the command, in the form in which they would be written."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envdoctor.bulletins import Bulletins
from envdoctor.changes.guard import guards_of
from envdoctor.commands.fix.aiming import aimed_at_command, packages_involved
from envdoctor.commands.fix.apply import Applier
from envdoctor.diagnose.causes import confirmed_by
from envdoctor.errors import Stopped
from envdoctor.evidence.own_error import is_own_error
from envdoctor.evidence.same_failure import comes_sooner
from envdoctor.model.candidate import Candidate, Patch, Status
from envdoctor.model.change import OnImport, Substitute
from envdoctor.model.program import PythonProcess
from envdoctor.model.trial import Trial
from envdoctor.patch.import_trials import ImportTrials
from envdoctor.patch.move_settings import CannotPlace
from envdoctor.patch.plan import Planner
from envdoctor.probe.runner import Runner
from envdoctor.remedies.rank import best_on_command, ranked
from envdoctor.remedies.releases.search import ReleaseSearch
from envdoctor.remedies.sift import sift
from envdoctor.replay.command_case import PASSES_IF_STEADY, CommandCase
from envdoctor.replay.command_runs import failure_in
from envdoctor.replay.inquiry import Inquiry
from envdoctor.request import Request

MOST_TRIED = 4  # candidates on the command, for one failure
MOST_NAMED = 3  # packages, in a question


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
        self._process = inquiry.incident.process or PythonProcess()
        self._diagnosis, self._candidates = inquiry.diagnosis, list(inquiry.candidates)
        self._tried, self._is_settled = 0, False
        self.notices: list[str] = list(earlier.notices) if earlier else []

    @property
    def best(self) -> Candidate | None:
        return best_on_command(self._candidates)

    def verify(self) -> Inquiry:
        """Return the inquiry with what the command made of each candidate.

        With the user's consent, the first that passes is also applied.
        """
        incident, search = self._inquiry.incident, self._case.search
        if not incident.files or not incident.environment or not incident.process:
            return self._inquiry
        self._files = incident.files
        self._environment = search.target.environment if search else incident.environment
        installed = self._files.installed
        self._trials = ImportTrials(self._process, self._environment, installed, self._runner)
        planner = self._earlier._planner if self._earlier else None
        self._planner: Planner = Planner(
            incident.command, self._process, self._files, self._trials, planner
        )
        with contextlib.suppress(Stopped):
            self._try_in_turn()
            if not self._is_settled:
                self._try_other_diagnoses()
            if not self._is_settled:
                self._try_releases()
        for candidate in list(self._candidates):
            if candidate.status is Status.GETS_FURTHER and candidate is not self.best:
                self._update(candidate, _failed(candidate, "the command then fails in another way"))
        return self._inquiries[-1]

    @property
    def _inquiries(self) -> list[Inquiry]:
        """Return those of the earlier failures, and then this one's as it stands."""
        own = replace(self._inquiry, diagnosis=self._diagnosis, candidates=self._candidates)
        return [*(self._earlier._inquiries if self._earlier else ()), own]

    def _try_in_turn(self) -> None:
        """Try the candidates by rank, and last those that must move a setting of the project's."""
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
            return [
                candidate
                for candidate in self._ranked()
                if candidate.status in statuses and not candidate.is_joint
            ]

        yield from (first := left()[:1])
        if self._case.search:
            search, known = self._case.search, self._candidates
            known += sift(self._diagnosis, search, self._runner, wants_all=True, known=known)
        yield from (candidate for candidate in left() if candidate not in first)

    def _try_other_diagnoses(self) -> None:
        """Try the fixes of the replay's other failures.

        Where a failure of the replay has no cause to test, only its cure can tie it to this.
        """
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
        """Search for other releases, with the user's consent.

        Beside a fix that needs the user's shell, it tries only what the evidence names.
        """
        so_far = self._earlier.best if self._earlier else None
        is_past_it = self.best and self.best.status is Status.GETS_FURTHER
        diagnosis = self._diagnosis
        if is_past_it or (so_far and so_far.pins) or is_own_error(diagnosis.evidence):
            return
        installed, only_named = self._files.installed, bool(self.best)
        search = ReleaseSearch(diagnosis, self._case, installed, self._environment, self._runner)
        if not (names := search.suspects(only_named)):
            return
        if not self._applier.consent.to_download(
            f"Another release of {' or '.join(names[:MOST_NAMED])} may mend it."
        ):
            return
        found = search.find(only_named)
        self.notices += filter(None, [search.notice])
        self._candidates += found
        self._diagnosis = confirmed_by(self._diagnosis, found, self._case)
        for candidate in (candidate for candidate in found if candidate.status is Status.PROMISING):
            self._update(candidate, self._try(candidate, may_move=True))

    def _try(self, candidate: Candidate, may_move: bool) -> Candidate:
        """Aim, patch and run one candidate. It stays as it is if this is not its turn."""
        tried = candidate
        for aimed in aimed_at_command(candidate, self._diagnosis, self._case.script, self._process):
            tried = self._try_aimed(replace(candidate, aimed=aimed), may_move) or candidate
            if tried.status is not Status.FAILED:
                break
        return tried

    def _try_aimed(self, fix: Candidate, may_move: bool) -> Candidate | None:
        if self.best and self.best.passes_on_command and not fix.can_be_applied:
            return None
        so_far, own_guards = self._earlier.best if self._earlier else None, fix.guards
        can_be_applied = fix.can_be_applied
        if so_far:
            fix = replace(fix, aimed=(*so_far.aimed, *fix.aimed), lines=())
        try:
            fix = replace(fix, patch=self._patch(own_guards, so_far, may_move))
        except CannotPlace as error:
            return _failed(fix, str(error)) if may_move else None
        self._tried += 1
        try:
            fix = self._run(fix)
        except Stopped:
            fix = replace(fix, status=Status.UNFINISHED, reason=None)
        is_final = fix.passes_on_command and can_be_applied
        self._is_settled |= (
            is_final or fix.status is Status.UNFINISHED or bool(self._applier.problem)
        )
        return fix

    def _patch(
        self, on_imports: Sequence[OnImport], so_far: Candidate | None, may_move: bool
    ) -> Patch | None:
        """Return None where the guards go by the start-up hook. Raises CannotPlace."""
        on_top_of = so_far.patch if so_far else None
        if not on_imports:
            return on_top_of
        involved = packages_involved(self._diagnosis, self._case.script)
        is_hooked, finding_id = so_far and not on_top_of and so_far.guards, self._diagnosis.id
        if self._request.into == "project" and not is_hooked:
            patch = self._planner.plan(on_imports, involved, finding_id, on_top_of, may_move)
            if patch:
                return patch
        self._planner.check_hook(on_imports, involved)
        return None

    def _run(self, fix: Candidate) -> Candidate:
        """Run it often enough to rule out luck. If it is applied, that run is the last of them."""
        changes = (*fix.aimed, Substitute(fix.patch.edits)) if fix.patch else fix.aimed

        def first_failure(passes: int) -> Candidate | None:
            trials = self._case.trials(changes, passes, "try a fix")
            return next(filter(None, (self._unless_passed(fix, trial) for trial in trials)), None)

        if failure := first_failure(1):
            return failure
        # Unlike a guard, a release has not passed on the replayed imports as well.
        least = PASSES_IF_STEADY if fix.pins else self._case.least_passes
        passes = max(least, self._case.tally().repeats)
        if failure := first_failure(passes - 1):
            return failure
        Bulletins(self._runner.progress).fix(fix, self._diagnosis)
        if applied := self._applier.apply(fix, self._case, self._inquiries):
            return applied
        return first_failure(passes) or replace(fix, status=Status.VERIFIED_ON_COMMAND)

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
        ending = failure_in(trial)
        if ending and comes_sooner(ending.evidence, self._case.evidence, self._process):
            return "the command then fails at an earlier line"
        reached = {imported.package for python in pythons for imported in python.imports}
        if (
            not involved.intersection(imported.package for imported in self._process.imports)
            <= reached
        ):
            return "the command then ends before the failing import; can it be run twice?"
        return None

    def _ranked(self) -> list[Candidate]:
        return ranked(self._candidates, is_mismatch=self._diagnosis.evidence.alone)

    def _update(self, old: Candidate, new: Candidate) -> None:
        self._candidates[self._candidates.index(old)] = new


def _failed(candidate: Candidate, reason: str) -> Candidate:
    return replace(candidate, status=Status.FAILED, reason=reason)
