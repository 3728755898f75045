"""Make a fix for real, run the command as it then is, and take the fix back if that run fails."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envdoctor.changes.diff import unified_diff
from envdoctor.changes.startup_hook import hook_files
from envdoctor.changes.summary import summary_of, word
from envdoctor.commands.fix import journal
from envdoctor.commands.fix.consent import Consent
from envdoctor.commands.fix.installation import Installation
from envdoctor.english import upper_first
from envdoctor.errors import CannotWrite, Stopped
from envdoctor.evidence.files import LocalFiles
from envdoctor.model.candidate import Candidate, Status
from envdoctor.model.change import Edit
from envdoctor.probe.runner import Runner
from envdoctor.replay.command_case import CommandCase
from envdoctor.replay.inquiry import Inquiry
from envdoctor.report.of_program import program_report
from envdoctor.request import Request


class Applier:
    def __init__(self, request: Request, runner: Runner) -> None:
        self._request, self._runner = request, runner
        self.consent = Consent(request, runner)
        self.applied: journal.Applied | None = None
        self.problem: str | None = None  # why a fix that was to be made is not
        self.obstacle: str | None = None  # why envdoctor cannot install here at all
        self.left_to_do: Sequence[str] = ()

    def apply(
        self, fix: Candidate, case: CommandCase, inquiries: Sequence[Inquiry]
    ) -> Candidate | None:
        """Return the fix with the result of the last run, or None if nothing was changed.

        `inquiries` are those of the failures that it mends, the first one first.
        """
        files = inquiries[0].incident.files
        if not fix.can_be_applied or self.problem or not files:
            return None
        installation = None
        if fix.pins:
            installation = Installation(fix.pins, files.installed, inquiries[0].diagnosis.id)
            self.obstacle, self.left_to_do = installation.obstacle, installation.left_to_do
            if self.obstacle:
                return None
        preview = self._preview(fix, installation, inquiries, files)
        needs_hook = bool(fix.guards) and not fix.patch
        if not self.consent.to_change(preview, bool(installation), needs_hook):
            return None
        if not (applied := self._make(fix, installation, files)):
            return None
        try:
            trial = case.run_unchanged("see that it passes with the fix in place")
        except BaseException as error:
            reason = f", as {error}" if isinstance(error, Stopped) else ""
            self._roll_back(applied, f"the last run did not end{reason}")
            raise
        if not trial.passed:
            self._roll_back(applied, "the command failed with the fix in place")
            return replace(fix, status=Status.FAILED, reason="the command failed once it was made")
        self.applied = applied
        return replace(fix, status=Status.APPLIED)

    def _preview(
        self,
        fix: Candidate,
        installation: Installation | None,
        inquiries: Sequence[Inquiry],
        files: LocalFiles,
    ) -> tuple[str, str]:
        """Return what the change does, and its commands and patch.

        Building the report here also reads the libraries that an install will replace.
        """
        finding = program_report(inquiries, self._request.config).findings[0]
        summary = upper_first(summary_of(fix.aimed, files))
        costs = (word(pin, files).cost for pin in fix.pins)
        sentences = filter(None, (f"{summary}, and your command passes.", *costs, fix.reason))
        prose = [f"{finding.title}.", " ".join(sentences)]
        rows = list(installation.preview()) if installation else []
        if fix.patch:
            rows.append(unified_diff(fix.patch.edits).rstrip())
        elif fix.guards:
            prose.append(f"A start-up hook in {files.installed.python.prefix} will do that.")
        return "\n".join(prose), "\n".join(rows)

    def _make(
        self, fix: Candidate, installation: Installation | None, files: LocalFiles
    ) -> journal.Applied | None:
        summary, applied = summary_of(fix.aimed, files), None
        try:
            edits: Sequence[Edit] = fix.patch.edits if fix.patch else ()
            if fix.guards and not fix.patch:
                edits = hook_files(fix.guards, summary, files.installed.python)
            if not installation:
                return journal.apply(edits, summary)
            self._runner.progress.stage("Installing")
            snapshot = installation.snapshot()
            touched = (*installation.files, *(Path(edit.path) for edit in edits))
            applied = journal.open_install(touched, summary, snapshot)
            installation.carry_out(snapshot, edits, self._runner)
            return journal.close_install(applied)
        except (CannotWrite, Stopped) as error:
            self.problem = f"{error}; nothing was changed"
            if applied:
                self._roll_back(applied, str(error))
            return None

    def _roll_back(self, applied: journal.Applied, reason: str) -> None:
        self.problem = f"{reason}, so the fix was taken back"
        try:
            journal.undo(applied, is_fresh=True)
        except CannotWrite as error:
            self.problem = (
                f"{reason}, and the fix is still in place: {error}; run `envdoctor fix --undo`"
            )
