"""Try cures on the command, in the very form in which they would be written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from envdoctor.errors import Stopped
from envdoctor.fixes.settings import CannotPlace
from envdoctor.investigate.command import ending_of, fails_alike
from envdoctor.investigate.cures import Cure
from envdoctor.investigate.failed_run import FailedRun
from envdoctor.investigate.patches import Patcher, ProjectPatch
from envdoctor.investigate.settings import lost_setting
from envdoctor.model.change import Change, OnImport, Substitute
from envdoctor.model.program import Program
from envdoctor.model.trial import Trial
from envdoctor.probe.runner import Runner
from envdoctor.workload.request import Request

PASSES = 2  # a clash often strikes only now and then, so one pass may be luck
PASSES_IF_INTERMITTENT = 5


@dataclass(frozen=True)
class Attempt:
    cures: tuple[Cure, ...]  # one for each failure so far; the last is the new one
    patch: ProjectPatch | None = None  # None where they went by the hook, or need no code
    trial: Trial | None = None  # the last of the command with them
    rejection: str | None = None  # why the new cure is no good
    owes_a_pass: bool = False  # its last pass is left to the run that follows `--apply`

    @property
    def passes(self) -> bool:
        """If not, and it was not rejected, the command got as far as another failure."""
        return self.trial is not None and self.trial.passed and not self.rejection

    @property
    def ends_in_own_error(self) -> bool:
        """Whether the command now ends in an ordinary exception or status, which no cure mends."""
        if not self.trial or self.rejection:
            return False
        ending = ending_of(self.trial)
        return ending is not None and ending.evidence.is_plain

    @property
    def is_code(self) -> bool:
        return all(cure.is_code for cure in self.cures)

    @property
    def aimed(self) -> tuple[Change, ...]:
        return tuple(change for cure in self.cures for change in cure.aimed)

    @property
    def changes(self) -> tuple[Change, ...]:
        if not self.patch:
            return self.aimed
        others = (change for change in self.aimed if not isinstance(change, OnImport))
        return Substitute(self.patch.edits), *others


def plan_attempts(
    cures: Sequence[Cure], earlier: Sequence[Cure], patcher: Patcher, request: Request
) -> Iterator[Attempt]:
    """Best first, but those that must move a setting of the project's come after the others."""
    unplaced = []
    for cure in cures:
        attempt = _planned((*earlier, cure), patcher, request, may_move=False)
        if attempt.rejection:
            unplaced.append(attempt.cures)
        elif cure.is_code:
            yield attempt
    yield from (_planned(each, patcher, request, may_move=True) for each in unplaced)
    for cure in cures:
        if not cure.is_code and (*earlier, cure) not in unplaced:
            yield _planned((*earlier, cure), patcher, request, may_move=True)


def _planned(
    cures: tuple[Cure, ...], patcher: Patcher, request: Request, may_move: bool
) -> Attempt:
    attempt = Attempt(cures)
    if request.into == "project" and any(cure.guards for cure in cures):
        try:
            attempt = replace(attempt, patch=patcher.patch(cures, may_move))
        except CannotPlace as error:
            return replace(attempt, rejection=str(error))
    can_be_written = attempt.is_code and (bool(attempt.patch) or request.into == "environment")
    return replace(attempt, owes_a_pass=request.apply and can_be_written)


def run_attempt(attempt: Attempt, failed: FailedRun, runner: Runner) -> Attempt:
    """If the time runs out, it comes back with no trial."""
    if attempt.rejection:
        return attempt
    try:
        return _with_trial(attempt, failed, runner)
    except Stopped:
        return attempt


def _with_trial(attempt: Attempt, failed: FailedRun, runner: Runner) -> Attempt:
    cures = attempt.cures
    experiment = replace(failed.subject, changes=()).experiment(attempt.changes)
    for trial in runner.repeat(experiment, _passes_wanted(attempt), "try a fix"):
        rejection = _rejection(cures, trial, failed, runner)
        if rejection or not trial.passed:
            return replace(attempt, trial=trial, rejection=rejection)
    # With no cause and no control, a failure that came once may have needed no fix at all.
    if not cures[-1].fault and not cures[-1].cause.proof.is_supported:
        again = runner.rerun(failed.trial.experiment, "see that it still fails without the fix")
        if again.passed:
            return replace(attempt, rejection="the command then passed without it too")
    return replace(attempt, trial=trial)


def _passes_wanted(attempt: Attempt) -> int:
    passes = PASSES
    if any(cure.cause.failure.tally.is_intermittent for cure in attempt.cures):
        passes = PASSES_IF_INTERMITTENT
    return passes - 1 if attempt.owes_a_pass else passes


def _rejection(
    cures: Sequence[Cure], trial: Trial, failed: FailedRun, runner: Runner
) -> str | None:
    if fails_alike(trial, failed.trial) or not trial.program:
        return "the command still fails"
    for cure in cures:
        if name := lost_setting(cure, trial.program, runner):
            return f"it would come before the program sets {name}"
    if trial.passed:
        return None
    if package := _failed_import(cures[-1], trial.program):
        return f"the import of {package} then fails"
    if _ended_earlier(cures[-1], trial.program):
        return "the command then fails sooner; can it be run twice?"
    return None


def _failed_import(cure: Cure, program: Program) -> str | None:
    """A package whose import now fails, as the damage has only moved or the guard itself fails."""
    involved = cure.packages | {guard.imported_package for guard in cure.guards}
    for python in program.pythons.values():
        for module in (*python.unfinished_imports[-1:], *python.failed_imports):
            if module in involved:
                return module
    return None


def _ended_earlier(cure: Cure, program: Program) -> bool:
    """Whether the command now ends before it imports a package that it used to fail with.

    That happens where the first run has left a folder that the command insists on making.
    """
    failed = cure.replay.python
    if not failed:
        return False
    reached = {each.package for each in failed.imports} & cure.packages
    reached_now = {each.package for python in program.pythons.values() for each in python.imports}
    return not reached.issubset(reached_now)
