"""Write a fix, run the command as it then is, and take the fix back if that run fails."""

from dataclasses import replace

from envdoctor.changes.startup_hook import hook_files
from envdoctor.changes.summary import summary_of
from envdoctor.commands.fix import journal
from envdoctor.errors import CannotWrite, Stopped
from envdoctor.evidence.files import LocalFiles
from envdoctor.model.candidate import Candidate, Status
from envdoctor.replay.command_case import CommandCase
from envdoctor.request import Request


class Applier:
    def __init__(self, request: Request) -> None:
        self._request = request
        self.changed_files: tuple[str, ...] = ()
        self.problem: str | None = None  # why a fix that was to be written is not

    def can_write(self, fix: Candidate) -> bool:
        return fix.is_code and (bool(fix.patch) or self._request.into == "environment")

    def apply(self, fix: Candidate, case: CommandCase, files: LocalFiles) -> Candidate | None:
        """Return the fix with the result of the last run, or None if nothing was written."""
        if not self._request.apply or not self.can_write(fix) or self.problem:
            return None
        summary = summary_of(fix.aimed, files)
        try:
            python = files.installed.python
            edits = fix.patch.edits if fix.patch else hook_files(fix.aimed, summary, python)
            applied = journal.apply(edits, summary)
        except CannotWrite as error:
            self.problem = f"{error}; nothing was changed"
            return None
        try:
            trial = case.run_unchanged("see that it passes with the fix written")
        except BaseException as error:
            reason = f", as {error}" if isinstance(error, Stopped) else ""
            self._roll_back(applied, f"the last run did not end{reason}")
            raise
        if not trial.passed:
            self._roll_back(applied, "the command failed with the fix written")
            return replace(
                fix, status=Status.FAILED, reason="the command failed once it was written"
            )
        self.changed_files = tuple(edit.path for edit in edits)
        return replace(fix, status=Status.APPLIED)

    def _roll_back(self, applied: journal.Applied, reason: str) -> None:
        self.problem = f"{reason}, so the fix was taken back"
        try:
            journal.undo(applied)
        except CannotWrite as error:
            self.problem = (
                f"{reason}, and the fix is still in place: {error}; run `envdoctor fix --undo`"
            )
