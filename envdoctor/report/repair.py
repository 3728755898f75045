"""The report of `fix`: each failure of the command, with the fix that was tried on it."""

import itertools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envdoctor.english import listed, plural, upper_first
from envdoctor.environment.package_commands import installer_of
from envdoctor.fixes import shell
from envdoctor.fixes.diff import unified_diff
from envdoctor.fixes.guard import guards_of
from envdoctor.fixes.undo import Applied
from envdoctor.fixes.words import word
from envdoctor.investigate.application import Application, summary_of
from envdoctor.investigate.cures import Cure
from envdoctor.investigate.repair import Failed, Mending, Repair
from envdoctor.mechanisms.unknown import MECHANISM as UNKNOWN
from envdoctor.model.change import Change, Pin, Reorder
from envdoctor.model.workload import Role
from envdoctor.probe.runner import Runner
from envdoctor.report.faults import STILL_CLASHING, fault_finding
from envdoctor.report.findings import build_finding, last_output
from envdoctor.report.outline import new_report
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

_GETS_FURTHER = "With it the command gets past this failure, and then fails in another way."
_FAILS_AN_EXERCISE = (
    "With it one of envdoctor's own small calls fails, which your command does not seem to make."
)
_FAILED_WHEN_WRITTEN = "It passed in a trial, but the command failed once it was written."


def repair_report(
    repair: Repair, application: Application, request: Request, runner: Runner
) -> Report:
    report = _of_failures(repair, application, request) if repair.failures else _of_one_run(repair)
    stopped = runner.stopped and str(runner.stopped)
    if stopped:
        report = replace(report, summary=f"{report.summary[:-1]}; it is incomplete, as {stopped}.")
    runs = f"Your command was run {plural(runner.command_runs, 'time')}."
    return replace(
        report,
        command="fix",
        stopped=stopped,
        seconds=round(runner.seconds, 2),
        command_runs=runner.command_runs,
        command_passes=repair.first and (repair.first.passed or bool(application.kept)),
        changed_files=tuple(shown_path(edit.path) for edit in application.kept),
        notices=(*report.notices, runs),
    )


def undo_report(applied: Applied) -> Report:
    files = tuple(shown_path(edit.path) for edit in applied.edits)
    summary = f"the fix ({applied.summary}) was taken out of {listed(files)}."
    return replace(new_report("fix", "inconclusive", summary), changed_files=files)


def _of_one_run(repair: Repair) -> Report:
    first, seconds = repair.first, repair.subject.command.passes_after
    if not first or first.outcome == "hang":
        report = new_report("fix", "inconclusive", "the command did not end.")
        notice = "If it is a long job, --passes-after SECONDS lets a run of that length pass."
        return replace(report, notices=(notice,))
    if not first.passed:
        return new_report("fix", "inconclusive", "the command was stopped, and nothing crashed.")
    if first.status is None:
        summary = f"the command ran for {seconds:g} s without failing, so nothing was changed."
        return new_report("fix", "clean", summary)
    return new_report("fix", "clean", "the command passes, so there is nothing to fix.")


def _of_failures(repair: Repair, application: Application, request: Request) -> Report:
    mending, own = repair.mending, []
    cures = [each.cure for each in mending.chosen] if mending else []
    for failed, cure in itertools.zip_longest(repair.failures, cures):
        first, *others = _findings(failed, cure)
        first = _with_rejected(first, failed, cure)
        if mending and cure:
            first = _with_mending(first, mending, repair, application)
            first = replace(first, next_command=_to_apply(repair, application, request))
        own += [first, *others]
    failed = repair.failures[0]
    report = program_report(failed.program, failed.endings, failed.replay, request.config, own)
    return replace(
        report,
        summary=f"{report.findings[0].title}; {_outcome(mending, application)}.",
        notices=(*report.notices, *_notices(repair, application, request)),
    )


def _findings(failed: Failed, cure: Cure | None) -> list[Finding]:
    """What the experiments on the command showed takes the place of a guess."""
    ending, replay, diagnosis = failed.endings[0], failed.replay, failed.diagnosis
    seen, *others = findings_as_seen(ending)
    if not seen.output:  # the user has not seen it
        seen = replace(seen, output=last_output(failed.trial.output, ending.evidence.variables))
    first = seen
    if failed.fault and replay and replay.examination:
        change = cure.option.change if cure else None
        explained = fault_finding(failed.fault, replay.examination, change)
        first = as_in_the_program(explained, seen)
    elif diagnosis and (diagnosis.hypothesis.mechanism.is_native or seen.mechanism == UNKNOWN.name):
        hypothesis, evidence = diagnosis.hypothesis, diagnosis.evidence
        title = program_title(hypothesis, evidence)
        tested = build_finding(hypothesis, evidence, "error", title, diagnosis.proof)
        first = as_in_the_program(replace(tested, steps=(), output=seen.output), seen)
    return [with_sites(first, failed.program, replay), *others]


def _with_mending(
    finding: Finding, mending: Mending, repair: Repair, application: Application
) -> Finding:
    """It comes first, unless the right release or package is advised and nothing was applied."""
    remedies = list(finding.remedies)
    is_advice_first = finding.kind == "alone" and not application.kept
    remedies.insert(int(is_advice_first), _remedy(mending, repair, application))
    return replace(finding, remedies=tuple(remedies))


def _remedy(mending: Mending, repair: Repair, application: Application) -> Remedy:
    replay, environment = mending.chosen[0].replay, repair.subject.environment
    commands = shell.exports(mending.aimed, environment)
    if releases := [
        name for each in mending.aimed if isinstance(each, Pin) for name in each.releases
    ]:
        installer = installer_of(releases[0].partition("=")[0], replay.files.installed)
        commands.insert(0, installer.install(*releases))
    costs = dict.fromkeys(word(change, replay.files).cost for change in mending.aimed)
    remedy = Remedy(
        summary=upper_first(summary_of(mending)),
        verified=False,
        command=None,
        cost=" ".join(filter(None, costs)) or None,
        shell=tuple(commands),
    )
    if mending.patch:
        remedy = replace(remedy, patch=unified_diff(mending.patch.edits))
    else:
        guards = guards_of(mending.aimed, environment.interpreter.prefix)
        remedy = replace(remedy, python=tuple(row for guard in guards for row in guard.code()))
    if not mending.passes:
        return replace(remedy, caveat=_GETS_FURTHER)
    if application.has_failed:
        return replace(remedy, caveat=_FAILED_WHEN_WRITTEN)
    if any(each.cure.fails_an_exercise for each in mending.chosen):
        remedy = replace(remedy, caveat=_FAILS_AN_EXERCISE)
    elif any(each.cure.option.moves_the_clash for each in mending.chosen):
        remedy = replace(remedy, caveat=STILL_CLASHING)
    return replace(remedy, verified=True, verified_on="command", command=_on_the_steps(mending))


def _on_the_steps(mending: Mending) -> str | None:
    """The same change to the replayed imports, as a command that needs nothing of the project."""
    chosen, *later = mending.chosen
    if later or not (examination := chosen.replay.examination):
        return None
    option, target = chosen.cure.option, examination.search.target
    verified = (
        fix for fix in examination.fixes.verified if _is_made_of(fix.changes, option.change)
    )
    if fix := next(verified, None):
        return shell.command_with(
            fix.changes, target.script.arranged(fix.whole), target.environment
        )
    lines = (line for line in option.lines if target.script.step(line).role is not Role.EXERCISE)
    return shell.command_with([option.change], target.script.arranged(lines), target.environment)


def _is_made_of(changes: Sequence[Change], change: Change) -> bool:
    if isinstance(change, Reorder):
        return all(isinstance(each, Reorder) for each in changes)
    return list(changes) == [change]


def _with_rejected(finding: Finding, failed: Failed, chosen: Cure | None) -> Finding:
    """A fix that has passed on the steps is not offered once the command has refused it."""
    if not failed.replay:
        return finding
    files = failed.replay.files
    rejected = [(cure, reason) for cure, reason in failed.rejected if cure != chosen]
    refused = {upper_first(word(cure.option.change, files).summary) for cure, _ in rejected}
    tried = [f"{word(cure.aimed[0], files).summary} ({reason})" for cure, reason in rejected]
    return replace(
        finding,
        remedies=tuple(each for each in finding.remedies if each.summary not in refused),
        tried=(*tried, *failed.releases.failed, *finding.tried),
    )


def _outcome(mending: Mending | None, application: Application) -> str:
    if application.kept:
        return "the fix was applied, and the command passes"
    if application.problem:
        return "the fix was not applied"
    if not mending:
        return "no fix was found with which the command passes"
    if not mending.passes:
        return "a fix gets past that, but the command still fails"
    return "a fix was verified on the command, and nothing was changed"


def _notices(repair: Repair, application: Application, request: Request) -> Iterator[str]:
    mending = repair.mending
    if application.kept:
        files = listed([shown_path(edit.path) for edit in application.kept])
        yield f"Written: {files}. `envdoctor fix --undo` takes that back."
    if not mending or not mending.passes:
        return
    if mending.patch and mending.patch.unread:
        files = listed([shown_path(file) for file in mending.patch.unread])
        yield f"Could not be parsed, and may need the same lines: {files}."
    if not mending.is_code:
        yield "envdoctor never sets a variable or installs a release, so run those lines yourself."
    elif not mending.patch and request.into == "project":
        yield (
            "No line in the working folder imports these packages, so there is nothing to patch. "
            "The fix was tried as a start-up hook."
        )


def _to_apply(repair: Repair, application: Application, request: Request) -> str | None:
    mending = repair.mending
    is_done = application.kept or application.problem
    if is_done or not mending or not mending.passes or not mending.is_code:
        return None
    words = ["envdoctor", "fix", "--apply"]
    if not mending.patch:
        words += ["--into", "environment"]
    if request.passes_after:
        words += ["--passes-after", f"{request.passes_after:g}"]
    return command_line([*words, "--", *repair.subject.command.argv])
