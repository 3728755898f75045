"""`fix --apply`: write the fix, run the command as it now is, and roll back if it fails."""

from dataclasses import dataclass

from envdoctor.errors import CannotWrite, Stopped
from envdoctor.fixes import undo
from envdoctor.fixes.hook import hook_files
from envdoctor.fixes.words import word
from envdoctor.investigate.repair import Mending, Repair
from envdoctor.model.change import Edit
from envdoctor.probe.runner import Runner
from envdoctor.workload.request import Request


@dataclass(frozen=True)
class Application:
    kept: tuple[Edit, ...] = ()  # what is now on disk, and with which the command passed
    problem: str | None = None  # why there is nothing
    has_failed: bool = False  # the command, with the fix written


def apply_repair(repair: Repair, request: Request, runner: Runner) -> Application:
    mending = repair.mending
    if not request.apply or not mending or not mending.passes or not mending.is_code:
        return Application()
    try:
        if not (edits := _edits(mending, repair, request)):
            return Application()
        applied = undo.apply(edits, summary_of(mending))
    except CannotWrite as error:
        return Application(problem=f"{error}; nothing was changed")
    try:
        trial = runner.rerun(repair.subject.experiment(), "see that it passes with the fix written")
    except Stopped as error:
        return _roll_back(applied, f"the last run did not end, as {error}")
    except KeyboardInterrupt:
        _roll_back(applied, "it was interrupted")
        raise
    if trial.passed:
        return Application(edits)
    return _roll_back(applied, "the command failed with the fix written", has_failed=True)


def summary_of(mending: Mending) -> str:
    files = mending.chosen[0].replay.files
    return "; ".join(dict.fromkeys(word(change, files).summary for change in mending.aimed))


def _edits(mending: Mending, repair: Repair, request: Request) -> tuple[Edit, ...]:
    if request.into == "environment":
        return hook_files(
            mending.aimed, summary_of(mending), repair.subject.environment.interpreter
        )
    return mending.patch.edits if mending.patch else ()


def _roll_back(applied: undo.Applied, reason: str, has_failed: bool = False) -> Application:
    try:
        undo.undo(applied)
    except CannotWrite as error:
        problem = f"{reason}, and the fix is still in place: {error}; run `envdoctor fix --undo`"
        return Application(problem=problem, has_failed=has_failed)
    return Application(problem=f"{reason}, so the fix was taken back", has_failed=has_failed)
