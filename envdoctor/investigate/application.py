"""`fix --apply`: write the fix, run the command as it now is, and roll back if it fails."""

from dataclasses import dataclass

from envdoctor.errors import CannotWrite, Stopped
from envdoctor.fixes import undo
from envdoctor.fixes.hook import hook_files
from envdoctor.fixes.words import word
from envdoctor.investigate.attempts import Attempt
from envdoctor.investigate.repair import Repair
from envdoctor.model.change import Edit
from envdoctor.probe.runner import Runner


@dataclass(frozen=True)
class Application:
    kept: tuple[Edit, ...] = ()  # what is now on disk, and with which the command passed
    problem: str | None = None  # why there is nothing
    has_failed: bool = False  # whether the command failed with the fix written


def apply_repair(repair: Repair, runner: Runner) -> Application:
    fix = repair.fix
    if not fix or not fix.passes or not fix.owes_a_pass:
        return Application()
    try:
        applied = undo.apply(_edits(fix), summary_of(fix))
    except CannotWrite as error:
        return Application(problem=f"{error}; nothing was changed")
    try:
        trial = runner.rerun(repair.subject.experiment(), "see that it passes with the fix written")
    except Stopped as error:
        return Application(problem=_roll_back(applied, f"the last run did not end, as {error}"))
    except BaseException:
        undo.undo(applied)
        raise
    if trial.passed:
        return Application(applied.edits)
    problem = _roll_back(applied, "the command failed with the fix written")
    return Application(problem=problem, has_failed=True)


def summary_of(fix: Attempt) -> str:
    files = fix.cures[0].replay.files
    return "; ".join(dict.fromkeys(word(change, files).summary for change in fix.aimed))


def _edits(fix: Attempt) -> tuple[Edit, ...]:
    if fix.patch:
        return fix.patch.edits
    return hook_files(fix.aimed, summary_of(fix), fix.cures[0].replay.environment.interpreter)


def _roll_back(applied: undo.Applied, reason: str) -> str:
    """Return what to tell the user."""
    try:
        undo.undo(applied)
    except CannotWrite as error:
        return f"{reason}, and the fix is still in place: {error}; run `envdoctor fix --undo`"
    return f"{reason}, so the fix was taken back"
