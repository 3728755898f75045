"""A study's verdict, and its report."""

import itertools
import time
from collections.abc import Sequence

from envdoctor import __version__
from envdoctor.environment.machine import system_name
from envdoctor.environment.variables import scrub, shown
from envdoctor.pipeline.bench import Bench
from envdoctor.pipeline.coverage import coverage_of, order_rows
from envdoctor.pipeline.findings import describe_library, ranked
from envdoctor.pipeline.observed import verdict_of
from envdoctor.pipeline.study import Study
from envdoctor.report import record
from envdoctor.report.record import Coverage, Finding, Report, TrialRow, Verdict
from envdoctor.report.words import listed, plural
from envdoctor.search.model import Order
from envdoctor.workload.lines import names_in

NOTHING_NATIVE = "nothing was tested: no package with native code was found, or all were skipped"


def build_report(study: Study, findings: Sequence[Finding], notices: Sequence[str]) -> Report:
    bench, explorer, problem = study.bench, study.explorer, study.problem
    findings = ranked(findings, bench.request.config.ignore)
    errors = [finding for finding in findings if finding.severity == "error"]
    steps = study.steps
    stopped = str(bench.stopped or "there were too many failures" * explorer.gave_up) or None
    is_unsure = any(each.reason == "rare" for each in study.lab.dismissed)
    verdict = verdict_of(findings)
    if verdict == "clean" and (stopped or is_unsure or not steps):
        verdict = "inconclusive"
    coverage = coverage_of(study)
    is_flaky = any(failure.tally.failed < failure.tally.runs for failure in explorer.failures.found)
    reordered = any(f.rule and any(remedy.verified for remedy in f.remedies) for f in errors)
    is_whole = explorer.unusable - explorer.excused <= set(steps) and (reordered or not is_flaky)
    safe_order = explorer.passing_order(steps) if steps and is_whole else None
    solos = {step: study.lab.trials.get(problem.alone(step)) for step in steps}
    loaded = {
        s: tuple(p for p, line in t.libraries.items() if line >= 0) for s, t in solos.items() if t
    }
    libraries = tuple(
        describe_library(path, bench.files)
        for path in dict.fromkeys(itertools.chain(*loaded.values()))
    )
    return Report(
        schema=record.SCHEMA,
        version=__version__,
        verdict=verdict,
        summary=_summary(study, verdict, findings, coverage, stopped, safe_order),
        steps=steps,
        exercises=tuple(
            line for line in (*problem.checks, *problem.exercises) if line not in explorer.excused
        ),
        not_exercised=study.not_exercised,
        coverage=coverage,
        orders=order_rows(study),
        trials=tuple(
            TrialRow(
                steps=t.lines,
                outcome=t.outcome,
                failed_at=None if t.passed else t.at,
                seconds=round(t.seconds, 3),
            )
            for t in study.lab.trials.values()
        ),
        safe_order=safe_order,
        findings=findings,
        notices=(*study.selection.notices, *notices, *_advice(study, findings)),
        stopped=stopped,
        seconds=round(time.monotonic() - bench.began, 2),
        environment=describe_environment(
            bench, steps, [*libraries, *(n for f in findings for n in f.libraries)]
        ),
        loaded=loaded,
        libraries=libraries,
    )


def describe_environment(
    bench: Bench, steps: Order, libraries: Sequence[record.Library]
) -> record.Environment:
    installed, python = bench.installed, bench.python
    owners = [
        o
        for step in steps
        for module in names_in(step).imports
        for o in installed.providing(module)
    ]
    owners += filter(None, (installed.owner(library.path) for library in libraries))
    packages = {(each.name, each.version, each.installer) for each in owners}
    return record.Environment(
        python=python.path,
        python_version=python.version,
        system=system_name(),
        libc=python.libc,
        variables={
            n: scrub(value, bench.environment) for n, value in shown(bench.environment).items()
        },
        packages=tuple(
            record.Package(name=n, version=v, installer=i) for n, v, i in sorted(packages)
        ),
    )


def _summary(
    study: Study,
    verdict: Verdict,
    findings: Sequence[Finding],
    coverage: Coverage,
    stopped: str | None,
    safe_order: Order | None,
) -> str:
    errors = [finding for finding in findings if finding.severity == "error"]
    if errors:
        fix = next((remedy for remedy in errors[0].remedies if remedy.verified), None)
        parts = [errors[0].title if len(errors) == 1 else plural(len(errors), "problem")]
        if (
            fix
            and len(errors) == 1
            and errors[0].rule
            and fix.summary.lower() == errors[0].rule.lower()
        ):
            parts.append(errors[0].rule)
        elif verdict == "conflict" and not safe_order and "no other order" not in parts[0]:
            parts.append("no order is safe" if coverage.exhaustive else "no safe order was found")
        parts += ["a fix was verified"] if fix and len(parts) + bool(safe_order) < 3 else []
    elif verdict == "clean":
        count = len(study.explorer.usable_steps)
        how = "in every order" if coverage.exhaustive else "in every order tried"
        parts = [
            f"{count} steps pass {how}"
            if count > 1
            else f"{study.name(study.explorer.usable_steps[0])} passes by itself"
        ]
    elif not stopped and study.steps:
        parts = ["a trial failed once, and never again"]
    elif not stopped:
        parts = [
            "nothing was tested: no step could be imported"
            if study.problem.steps
            else NOTHING_NATIVE
        ]
    else:
        parts = ["no failure was confirmed"]
    parts += [f"the scan is incomplete, as {stopped}"] if stopped else []
    warnings = sum(finding.severity == "warning" and not finding.ignored for finding in findings)
    ignored = sum(bool(finding.ignored) for finding in findings)
    parts += [plural(warnings, "warning")] * bool(warnings) + [f"{ignored} ignored"] * bool(ignored)
    parts += [f"not exercised: {listed(list(study.not_exercised))}"] * bool(study.not_exercised)
    return "; ".join(parts) + "."


def _advice(study: Study, findings: Sequence[Finding]) -> list[str]:
    selection, advice = study.selection, []
    for lines in study.bench.unfinished[:4]:
        advice.append(f"Still running when the scan ended: {' → '.join(map(study.name, lines))}.")
    if selection.script and selection.steps:
        found = study.explorer.result_of(study.steps)
        if not found and study.explorer.unusable & set(selection.steps):
            state = "fails"
        else:
            state = "was not reached" if not found else "is safe" if found[1].passed else "fails"
        advice.append(f"The order of the imports in {selection.script} {state}.")
    if (
        selection.discovered
        and not selection.orders
        and any(f.severity != "note" for f in findings)
    ):
        advice.append(
            "This scan combined every native package installed, perhaps some that you never use "
            "together. Narrow it with --from SCRIPT, or leave one out with --skip NAME."
        )
    return advice
