"""An examination as a report: its findings, its verdict and the line that sums it up."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.diagnose.symptoms import name_of
from envdoctor.english import listed, plural, short
from envdoctor.examine import Examination
from envdoctor.model.candidate import Candidate
from envdoctor.model.change import Install
from envdoctor.model.trial import STARTUP, Trial
from envdoctor.model.workload import Order
from envdoctor.orders.search import Search
from envdoctor.orders.trials import Reason
from envdoctor.probe.script.plain import source
from envdoctor.report.common import (
    command_line,
    describe_environment,
    hook_notices,
    new_report,
    trial_row,
    verdict_of,
)
from envdoctor.report.coverage import coverage_of, order_rows
from envdoctor.report.finding import FindingBuilder, in_report_order
from envdoctor.report.libraries import describe_library
from envdoctor.report.own_order import judged, own_order_claims, own_order_summary
from envdoctor.report.record import Finding, Report, Verdict
from envdoctor.report.remedy import is_fixed
from envdoctor.report.titles import as_one_clause
from envdoctor.report.warnings import lesser_findings
from envdoctor.source.names import names_in

MOST_UNFINISHED = 4


def scan_report(examination: Examination, remarks: Mapping[Diagnosis, str] | None = None) -> Report:
    search = examination.search
    builder = FindingBuilder(search.target.request.config.ignore, search)
    found = []
    for diagnosis, candidates in examination.candidates.items():
        severity, judgement = judged(diagnosis, search)
        own = list(filter(None, ((remarks or {}).get(diagnosis), judgement)))
        command = _fix_command(diagnosis, candidates, search)
        found.append(
            builder.build(
                diagnosis, candidates, severity=severity, remarks=own, next_command=command
            )
        )
    findings = in_report_order([*found, *lesser_findings(examination, builder)])
    report = search_report(examination, findings)
    notices = (*examination_notices(examination), *_scan_notices(examination, findings))
    summary = "; ".join(_summary(report, examination))
    return replace(report, summary=f"{summary}.", notices=notices)


def search_report(examination: Examination, findings: tuple[Finding, ...]) -> Report:
    """Return a report of what the orders showed, with no summary yet."""
    search = examination.search
    target, known = search.target, search.known
    loaded = _loaded_by_each_step(search)
    paths = dict.fromkeys(itertools.chain(*loaded.values()))
    libraries = tuple(describe_library(path, target.files) for path in paths)
    involved = [*paths, *(library.path for finding in findings for library in finding.libraries)]
    exercises = (*known.problem.checks, *known.problem.exercises)
    return replace(
        new_report("scan", _verdict(findings, examination)),
        steps=known.steps,
        exercises=tuple(line for line in exercises if line not in known.left_out),
        not_exercised=_not_exercised(search),
        not_imported=_not_imported(search),
        skipped=_skipped(search),
        coverage=coverage_of(search),
        orders=order_rows(search),
        trials=tuple(map(trial_row, search.trials.values())),
        safe_order=_safe_order(search),
        findings=findings,
        stopped=_stopped(examination),
        seconds=round(examination.seconds, 2),
        environment=describe_environment(target.environment, target.files, known.steps, involved),
        loaded=loaded,
        libraries=libraries,
    )


def _fix_command(
    diagnosis: Diagnosis, candidates: Sequence[Candidate], search: Search
) -> str | None:
    """Return the command that finds and installs another release, where one may be the cure."""
    target, hypothesis = search.target, diagnosis.hypothesis
    names_a_release = any(candidate.includes(Install) for candidate in candidates)
    may_help = names_a_release or (hypothesis.mechanism.is_native and hypothesis.blame)
    if not may_help or is_fixed(candidates) or target.request.try_versions:
        return None
    has_an_exercise = any(line in target.entries for line in diagnosis.lines)
    if has_an_exercise or target.request.additions:
        return None
    python = target.environment.interpreter.path
    return command_line(["envdoctor", "fix", "--", python, "-c", source(diagnosis.lines)])


def _stopped(examination: Examination) -> str | None:
    if examination.stopped:
        return str(examination.stopped)
    if examination.search.known.gave_up:
        return "there were too many failures"
    return None


def _verdict(findings: Sequence[Finding], examination: Examination) -> Verdict:
    search, verdict = examination.search, verdict_of(findings)
    is_unsure = any(dismissed.reason is Reason.RARE for dismissed in search.dismissed)
    if verdict == "clean" and (_stopped(examination) or is_unsure or not search.known.steps):
        return "inconclusive"
    return verdict


def _safe_order(search: Search) -> Order | None:
    """Return an order that has passed with every exercise."""
    known = search.known
    if known.steps and known.unusable - known.left_out <= set(known.steps):
        return known.passing_order(known.steps)
    return None


def _loaded_by_each_step(search: Search) -> dict[str, tuple[str, ...]]:
    """Return the libraries that a step loads alone, or else adds to the longest trial."""
    known, loaded = search.known, {}
    together = max(search.trials.values(), key=lambda trial: trial.at, default=None)
    for step in known.steps:
        if run := search.trials.get(known.problem.alone(step)) or search.solos.get(step):
            loaded[step] = tuple(path for path, line in run.libraries.items() if line > STARTUP)
        elif together and step in together.lines:
            at = together.lines.index(step)
            loaded[step] = tuple(path for path, line in together.libraries.items() if line == at)
    return loaded


def _not_exercised(search: Search) -> dict[str, str]:
    entries = search.target.entries
    failing = {
        entries[line].name: f"{_how_it_fails(left_out.trial)} by itself"
        for line, left_out in search.left_out.items()
        if line in entries
    }
    return {**search.target.not_exercised, **failing}


def _not_imported(search: Search) -> Order:
    known, optional = search.known, search.target.selection.optional
    left_out = (line for line in known.problem.steps if line in known.left_out)
    return tuple(short(line) for line in left_out if line not in optional)


def _skipped(search: Search) -> dict[str, str]:
    selection = search.target.selection
    skipped = dict(selection.skipped)
    for line, left_out in search.left_out.items():
        if line not in selection.optional:
            continue
        is_alone = left_out.trial.lines == (line,)
        where = "by itself" if is_alone else "beside its package's other parts"
        skipped[short(line)] = f"it {_how_it_fails(left_out.trial)} {where}"
    return skipped


def _how_it_fails(trial: Trial) -> str:
    if trial.exception:
        return f"raises {trial.exception.type}"
    if trial.outcome == "signal":
        return f"dies of {trial.signal}"
    if trial.outcome == "hang":
        return "hangs"
    return "exits"


def _summary(report: Report, examination: Examination) -> Iterator[str]:
    errors = [finding for finding in report.findings if finding.severity == "error"]
    if errors:
        yield from _summary_of_errors(errors, examination)
    elif report.verdict == "clean" and examination.search.target.selection.judged:
        yield own_order_summary(examination.search)
    else:
        yield _summary_without_errors(report, examination.search)
    scripts = examination.search.target.selection.scripts
    if unread := [script.name for script in scripts if script.has_unread_lines]:
        yield f"some lines of {listed(unread)} could not be worked out"
    if report.stopped:
        yield f"the scan is incomplete, as {report.stopped}"
    warnings = sum(
        finding.severity == "warning" and not finding.ignored for finding in report.findings
    )
    if warnings and report.verdict != "clean":  # or else the headline counts them
        yield plural(warnings, "warning")
    if ignored := sum(bool(finding.ignored) for finding in report.findings):
        yield f"{ignored} ignored"


def _summary_of_errors(errors: Sequence[Finding], examination: Examination) -> Iterator[str]:
    only = errors[0] if len(errors) == 1 else None
    yield as_one_clause(only.title) if only else plural(len(errors), "problem")
    candidates = (candidate for own in examination.candidates.values() for candidate in own)
    if any(candidate.is_verified for candidate in candidates):
        yield "a fix was verified"


def _summary_without_errors(report: Report, search: Search) -> str:
    known = search.known
    if report.verdict == "clean":
        return _what_works(report, search)
    if report.stopped:
        return "no failure was confirmed"
    if known.steps:
        return "one run failed, and never again"
    if known.problem.steps:
        return "nothing was tested: no package could be imported"
    return "nothing was tested: no package with native code was found, or all were skipped"


def _what_works(report: Report, search: Search) -> str:
    steps, script = search.known.usable_steps, search.target.script
    lines = [line for line in steps if not script.step(line).is_setting]
    modules = [names_in(line).module for line in lines]
    orders = "every order" if report.coverage.exhaustive else "each order tried"
    if not all(modules):
        return f"{len(lines)} lines pass in {orders}" if len(lines) > 1 else "the line passes"
    optional = {names_in(line).module for line in search.target.selection.optional}
    main = [module for module in modules if module not in optional] or modules
    packages = list(dict.fromkeys(module.partition(".")[0] for module in main if module))
    if len(packages) == 1:
        return f"{packages[0]} imports and works" if report.exercises else f"{packages[0]} imports"
    verbs = "import and work" if report.exercises else "import"
    together = f"{len(packages)} packages {verbs} together"
    return f"{together}, in every order" if report.coverage.exhaustive else together


def examination_notices(examination: Examination) -> Iterator[str]:
    target = examination.search.target
    yield from target.selection.notices
    yield from examination.notices
    for lines in examination.unfinished[:MOST_UNFINISHED] if examination.stopped else ():
        names = " → ".join(name_of(line, target.script) for line in lines)
        yield f"Still running when the scan ended: {names}."
    for line in (line for line in examination.search.left_out if line in target.entries):
        yield f"Left out, as it fails by itself here: {name_of(line, target.script)}."
    yield from own_order_claims(examination.search)
    yield from hook_notices(target.environment.interpreter)


def _scan_notices(examination: Examination, findings: Sequence[Finding]) -> Iterator[str]:
    target = examination.search.target
    if target.selection.orders:  # a Gym environment meets just some packages
        return
    ids = {name for finding in findings for name in (finding.id, *finding.aliases)}
    for ignore in () if examination.stopped else target.request.config.ignore:
        if ignore.key not in ids:
            name = ignore.id.strip()
            yield f"The ignore entry {name} in pyproject.toml matches no finding of this scan."
    shown = (finding for finding in findings if finding.severity != "note")
    if target.selection.discovered and any(finding.kind != "alone" for finding in shown):
        yield (
            "This scan combined every native package installed, perhaps some that you never use "
            "together. Narrow it with --from SCRIPT, or leave one out with --skip NAME."
        )
