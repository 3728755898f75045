"""The report of `fix`: each failure of the command, with the fix that was tried on it."""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from envdoctor.english import listed
from envdoctor.errors import Stopped, WriteRefused
from envdoctor.fixes.undo import Applied
from envdoctor.fixes.words import word
from envdoctor.investigate.application import Application
from envdoctor.investigate.attempts import Attempt
from envdoctor.investigate.repair import Repair, Round
from envdoctor.mechanisms import unknown
from envdoctor.model.trial import Trial
from envdoctor.probe.runner import Runner
from envdoctor.report.command_remedy import LONG_JOB_HINT, command_remedy
from envdoctor.report.faults import fault_finding
from envdoctor.report.findings import build_finding, last_output
from envdoctor.report.outline import new_report, with_command_runs
from envdoctor.report.program import (
    as_in_the_program,
    command_line,
    findings_as_seen,
    program_report,
    with_sites,
)
from envdoctor.report.record import Finding, Remedy, Report
from envdoctor.report.sites import shown_path
from envdoctor.report.titles import program_title
from envdoctor.workload.request import Request


def repair_report(
    repair: Repair, application: Application, request: Request, runner: Runner
) -> Report:
    if repair.rounds:
        report = _of_failures(repair, application, request)
    else:
        report = _of_one_run(repair.first, request, runner.stopped)
    if repair.first and report.verdict != "inconclusive":
        report = replace(report, command_passes=repair.first.passed or bool(application.kept))
    changed_files = tuple(shown_path(edit.path) for edit in application.kept)
    return with_command_runs(replace(report, command="fix", changed_files=changed_files), runner)


def undo_report(applied: Applied) -> Report:
    files = tuple(shown_path(edit.path) for edit in applied.edits)
    summary = f"the fix ({applied.summary}) was taken out of {listed(files)}."
    return replace(new_report("fix", "inconclusive", summary), changed_files=files)


def _of_one_run(first: Trial | None, request: Request, stopped: Stopped | None) -> Report:
    if isinstance(stopped, WriteRefused):
        return new_report("fix", "inconclusive", "nothing is blamed.")
    if not first or first.outcome == "hang":
        report = new_report("fix", "inconclusive", "the command did not end.")
        return replace(report, notices=(LONG_JOB_HINT,))
    if not first.passed:
        return new_report("fix", "inconclusive", "the command was stopped, and nothing crashed.")
    if first.status is None:
        summary = f"the command ran for {request.passes_after:g} s without failing."
        return new_report("fix", "clean", summary)
    return new_report("fix", "clean", "the command passes, so there is nothing to fix.")


def _of_failures(repair: Repair, application: Application, request: Request) -> Report:
    fix, own = repair.fix, []
    for each in repair.rounds:
        first, *others = findings_of_round(each)
        if fix and each.best:
            first = _with_remedy(first, command_remedy(fix, application), application)
            first = replace(first, next_command=_to_apply(fix, request))
        own += [first, *others]
    failed = repair.rounds[0].failed
    report = program_report(failed.program, failed.endings, failed.replay, request.config, own)
    return replace(
        report,
        summary=f"{report.findings[0].title}; {_outcome(fix, application)}.",
        notices=(*report.notices, *_notices(fix, application, request)),
    )


def findings_of_round(round_: Round) -> list[Finding]:
    failed = round_.failed
    ending = failed.endings[0]
    seen, *others = findings_as_seen(ending)
    if not seen.output:  # `fix` captures the output, so the user has not seen it
        seen = replace(seen, output=last_output(failed.trial.output, ending.evidence.variables))
    first = _explained(round_, seen)
    first = replace(first, tried=(*_tried(round_), *first.tried))
    return [with_sites(first, failed.program, failed.replay), *others]


def _explained(round_: Round, seen: Finding) -> Finding:
    """What the experiments showed takes the place of a guess."""
    failed, best = round_.failed, round_.best
    replay, fault, diagnosis = failed.replay, failed.fault, failed.diagnosis
    if best and best.passes:
        fault = best.cures[-1].fault
    if fault and replay and replay.examination:
        tried = [attempt.cures[-1].option.change for attempt in round_.attempts]
        # These changes were tried on the command, and that result overrules the replay's.
        fixes = replay.examination.fixes.without(tried)
        examination = dataclasses.replace(replay.examination, fixes=fixes)
        return as_in_the_program(fault_finding(fault, examination, is_cured=bool(best)), seen)
    is_unexplained_crash = seen.mechanism == unknown.MECHANISM.name and seen.outcome != "exit"
    if diagnosis and (diagnosis.hypothesis.mechanism.is_native or is_unexplained_crash):
        hypothesis, evidence = diagnosis.hypothesis, diagnosis.evidence
        title = program_title(hypothesis, evidence)
        tested = build_finding(hypothesis, evidence, "error", title, diagnosis.proof)
        return as_in_the_program(replace(tested, steps=(), output=seen.output), seen)
    return seen


def _tried(round_: Round) -> Iterator[str]:
    for attempt in round_.attempts:
        if attempt is not round_.best:
            cure = attempt.cures[-1]
            reason = attempt.rejection or "the command then fails in another way"
            yield f"{word(cure.aimed[0], cure.replay.files).summary} ({reason})"
    yield from round_.releases.failed


def _with_remedy(finding: Finding, remedy: Remedy, application: Application) -> Finding:
    """For a package that does not fit by itself, the right release comes before a way around."""
    if finding.kind == "alone" and not application.kept:
        return replace(finding, remedies=(*finding.remedies[:1], remedy, *finding.remedies[1:]))
    return replace(finding, remedies=(remedy, *finding.remedies))


def _outcome(fix: Attempt | None, application: Application) -> str:
    if application.kept:
        return "the fix was applied, and the command passes"
    if application.problem:
        return "the fix was not applied"
    if not fix:
        return "no fix was found with which the command passes"
    if not fix.trial:
        return "a fix was found, but its trial did not end"
    if not fix.passes:
        return "a fix gets past that, but the command still fails"
    return "a fix was verified on the command, and nothing was changed"


def _notices(fix: Attempt | None, application: Application, request: Request) -> Iterator[str]:
    if application.kept:
        files = listed([shown_path(edit.path) for edit in application.kept])
        yield f"Written: {files}. `envdoctor fix --undo` takes that back."
    if not fix:
        return
    if fix.patch and fix.patch.not_run:
        files = listed([shown_path(file) for file in fix.patch.not_run])
        yield f"Your command did not reach {files}, so the patch is untried there."
    if fix.patch and fix.ends_in_own_error:
        yield (
            "--apply writes a fix only if the command passes. Give it a command without the part "
            "that still fails, or apply the patch yourself with `patch -p1`."
        )
    if not fix.passes:
        return
    if fix.patch and fix.patch.unread:
        files = listed([shown_path(file) for file in fix.patch.unread])
        yield f"Left alone, and may need the same lines: {files}."
    if not fix.is_code:
        yield "envdoctor never sets a variable or installs a release, so run those lines yourself."
    elif not fix.patch and request.into == "project":
        yield (
            "No line in the working folder imports these packages, so there is nothing to patch. "
            "The fix was tried as a start-up hook."
        )


def _to_apply(fix: Attempt, request: Request) -> str | None:
    if fix.owes_a_pass or not fix.passes or not fix.is_code:
        return None
    words = ["envdoctor", "fix", "--apply"]
    if not fix.patch:
        words += ["--into", "environment"]
    if request.passes_after:
        words += ["--passes-after", f"{request.passes_after:g}"]
    return command_line([*words, "--", *fix.cures[0].command])
