"""The report of `fix`: each failure of the command, and what came of the fix."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from envdoctor.commands.fix.apply import Applier
from envdoctor.commands.fix.journal import Applied, set_aside_in
from envdoctor.english import listed
from envdoctor.errors import Stopped, Unrepeatable, WriteRefused
from envdoctor.model.candidate import Candidate, Status
from envdoctor.model.trial import Trial
from envdoctor.probe.runner import Runner
from envdoctor.remedies.rank import best_on_command
from envdoctor.replay.command_runs import as_typed
from envdoctor.replay.incident import incident_of
from envdoctor.replay.inquiry import Inquiry, inquire
from envdoctor.report.common import command_line, new_report, with_command_runs
from envdoctor.report.lasting_paths import as_if_installed
from envdoctor.report.of_program import program_report
from envdoctor.report.record import Report
from envdoctor.report.titles import as_one_clause
from envdoctor.report.user_lines import shown_path
from envdoctor.request import Request

_LONG_JOB_HINT = "If it is a long job, --passes-after SECONDS lets a run of that length pass."
_OUTCOMES = {
    Status.APPLIED: "the fix was applied, and the command passes",
    Status.VERIFIED_ON_COMMAND: "a fix was verified on the command, and nothing was changed",
    Status.GETS_FURTHER: "a fix gets past that, but the command still fails",
    Status.UNFINISHED: "a fix was found, but it could not be verified",
}


def fix_report(
    first: Trial | None,
    inquiries: Sequence[Inquiry],
    notices: Sequence[str],
    applier: Applier,
    request: Request,
    runner: Runner,
) -> Report:
    """Return the report.

    `first` is the first run of the command, if that has ended.
    """
    if inquiries:
        report = _of_failures(inquiries, applier, request, runner.stopped)
    else:
        report = _of_one_run(first, request, runner)
    if first and report.verdict != "inconclusive":
        report = replace(report, command_passes=first.passed or bool(applier.applied))
    report = replace(
        report,
        command="fix",
        notices=(*report.notices, *notices),
        changed_files=_changed(applier.applied) if applier.applied else (),
    )
    return with_command_runs(report, runner)


def undo_report(applied: Applied, undone: Applied) -> Report:
    """Return the report.

    `undone` is the part of the fix that was still there.
    """
    files = _changed(undone)
    summary = f"the fix ({applied.summary}) was taken out of {listed(files)}."
    if not files:
        summary = f"nothing was left of the fix ({applied.summary})."
    if applied.snapshot and not undone.snapshot and not undone.is_open:
        summary += " Its packages stay as they are, since their earlier files are no longer kept."
    if undone.is_open and undone.edits:
        summary += f" It had been cut off, so its files were saved in {set_aside_in(undone)}."
    return replace(new_report("fix", "inconclusive", summary), changed_files=files)


def _changed(applied: Applied) -> tuple[str, ...]:
    """Return the files, and for an install the environment's folder in place of those in it."""
    paths = [edit.path for edit in applied.edits]
    if snapshot := applied.snapshot:
        paths = [path for path in paths if not Path(path).is_relative_to(snapshot.prefix)]
        paths.append(str(snapshot.prefix))
    return tuple(map(shown_path, paths))


def _of_one_run(first: Trial | None, request: Request, runner: Runner) -> Report:
    if isinstance(runner.stopped, WriteRefused):
        return new_report("fix", "inconclusive", "nothing is blamed.")
    if not first or first.outcome == "hang":
        report = new_report("fix", "inconclusive", "the command did not end, and was not stuck.")
        return replace(report, notices=(_LONG_JOB_HINT,))
    if not first.passed:
        return new_report("fix", "inconclusive", "the command was stopped, and nothing crashed.")
    if first.status is None:
        summary = f"the command ran for {request.passes_after:g} s without failing."
        return new_report("fix", "clean", summary)
    if first.program and (incident := incident_of(first.program)):
        report = program_report([inquire(incident, request, runner)], request.config)
        if report.findings:
            return replace(report, summary=f"the command passes; {report.summary}")
    return new_report("fix", "clean", "the command passes, so there is nothing to fix.")


def _of_failures(
    inquiries: Sequence[Inquiry], applier: Applier, request: Request, stopped: Stopped | None
) -> Report:
    fix = next(
        filter(None, (best_on_command(inquiry.candidates) for inquiry in inquiries[::-1])), None
    )
    shown = fix
    if fix and fix.status is Status.UNFINISHED:
        hint = "" if isinstance(stopped, Unrepeatable | WriteRefused) else f" {_LONG_JOB_HINT}"
        shown = dataclasses.replace(fix, reason=f"The run with it ended early, as {stopped}.{hint}")
    # The last fix holds all those before it, and so takes their places.
    inquiries = [_with_fix(inquiry, shown) for inquiry in inquiries]
    next_command = _to_apply(fix, inquiries[0].incident.command, applier, request)
    report = program_report(inquiries, request.config, next_command)
    if fix and fix.pins and (later := inquiries[-1].incident.environment):
        own = inquiries[0].incident.environment
        if own and own.interpreter.prefix != later.interpreter.prefix:
            report = as_if_installed(
                report, later.interpreter.prefix, own.interpreter, fix.pins[-1]
            )
    outcome = _OUTCOMES[fix.status] if fix else "no fix was found with which the command passes"
    if not fix and applier.consent.lacks_download:
        outcome = "no fix was found, and no other release was tried"
    if applier.problem:
        outcome = "the fix was not applied"
    notices = _notices(fix, inquiries[-1], applier, request) if fix else ()
    return replace(
        report,
        summary=f"{as_one_clause(report.findings[0].title)}; {outcome}.",
        notices=(*report.notices, *notices),
    )


def _with_fix(inquiry: Inquiry, fix: Candidate | None) -> Inquiry:
    own = best_on_command(inquiry.candidates)
    candidates = [
        fix if fix and candidate is own else candidate for candidate in inquiry.candidates
    ]
    return dataclasses.replace(inquiry, candidates=candidates)


def _notices(fix: Candidate, last: Inquiry, applier: Applier, request: Request) -> Iterator[str]:
    def names(files: Sequence[str]) -> str:
        return listed([shown_path(file) for file in files])

    if applied := applier.applied:
        yield _what_was_done(applied)
    if fix.patch and fix.patch.not_run:
        files = names(fix.patch.not_run)
        yield f"Your command did not reach {files}, so the patch is untried there."
    if fix.patch and fix.status is Status.GETS_FURTHER and last.incident.ending.evidence.is_plain:
        yield (
            "--apply writes a fix only if the command passes. Give it a command without the part "
            "that still fails, or apply the patch yourself with `patch -p1`."
        )
    if not fix.passes_on_command:
        return
    if fix.patch and fix.patch.left_alone:
        yield f"Left alone, and may need the same lines: {names(fix.patch.left_alone)}."
    yield from applier.left_to_do
    if not fix.can_be_applied:
        yield "Only the shell that starts your program can set that, so run those lines yourself."
    elif applier.obstacle:
        yield f"envdoctor installs nothing here, as {applier.obstacle}."
    elif fix.guards and not fix.patch and request.into == "project":
        yield (
            "No line in the working folder imports these packages, so there is nothing to patch. "
            "The fix was tried as a start-up hook."
        )


def _what_was_done(applied: Applied) -> str:
    files, undo = _changed(applied), "`envdoctor fix --undo` takes that back"
    if not applied.snapshot:
        return f"Written: {listed(files)}. {undo}."
    *files_written, prefix = files
    written = f" Written: {listed(files_written)}." if files_written else ""
    size = f"{math.ceil(applied.snapshot.size / 1e6)} MB"
    return f"Installed in {prefix}.{written} {undo}, from {size} of old files that are kept there."


def _to_apply(
    fix: Candidate | None, command: Sequence[str], applier: Applier, request: Request
) -> str | None:
    """Return the command that gives the consent which was lacking."""
    if applier.problem or applier.obstacle or applier.applied:
        return None
    is_ready = bool(fix and fix.status is Status.VERIFIED_ON_COMMAND and fix.can_be_applied)
    if fix and is_ready and not fix.pins:
        words = ["--apply"] if fix.patch else ["--apply", "--into", "environment"]
    elif is_ready or applier.consent.lacks_download:
        words = ["--yes"]
    else:
        return None
    if request.passes_after:
        words += ["--passes-after", f"{request.passes_after:g}"]
    if request.in_place:
        words.append("--in-place")
    return command_line(["envdoctor", "fix", *words, *as_typed(command)])
