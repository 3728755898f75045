"""What a study covered, and its report. It claims what was run, and nothing more."""

import itertools
import math
import time
from collections.abc import Sequence

from envdoctor import __version__
from envdoctor.pipeline.bench import Bench
from envdoctor.pipeline.findings import describe_library, ranked, symptom
from envdoctor.pipeline.study import EVERY_ORDER_UP_TO, Study
from envdoctor.report import record
from envdoctor.report.record import Coverage, Finding, OrderRow, Report, TrialRow, Verdict
from envdoctor.report.words import listed, plural
from envdoctor.search.model import Order
from envdoctor.target.lines import names_in
from envdoctor.target.machine import system_name
from envdoctor.target.variables import scrub, shown

COUNTABLE_STEPS = 18  # 19! is more than a JSON reader's numbers hold exactly
NOTHING_NATIVE = "nothing was tested: no package with native code was found, or all were skipped"


def build_report(study: Study, findings: Sequence[Finding], notices: Sequence[str]) -> Report:
    bench, explorer, problem = study.bench, study.explorer, study.problem
    findings = ranked(findings, bench.request.config.ignore)
    errors = [finding for finding in findings if finding.severity == "error"]
    steps = study.steps
    stopped = (
        str(bench.stopped)
        if bench.stopped
        else "there were too many failures"
        if explorer.gave_up
        else None
    )
    is_unsure = any(each.reason == "rare" for each in study.lab.dismissed)
    verdict: Verdict = "inconclusive" if stopped or is_unsure or not steps else "clean"
    if errors:
        verdict = (
            "broken"
            if all(f.kind in ("alone", "only-after-another") for f in errors)
            else "conflict"
        )
    coverage = _coverage(study, steps)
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
        orders=tuple(_order_row(order, study) for order in _listed_orders(study, steps)),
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


def _coverage(study: Study, steps: Order) -> Coverage:
    explorer = study.explorer
    orders = math.factorial(len(steps)) if len(steps) <= COUNTABLE_STEPS else None
    decided = min(explorer.count_decided(study.every_order), 2**53) if steps else 0
    run = sum(len(set(order) & set(steps)) > 1 for order in explorer.results)
    every = itertools.permutations(steps) if study.every_order else ()
    passed = sum(found[1].passed for order in every if (found := explorer.result_of(order)))
    plan = explorer.covering
    if not steps:
        summary = ""
    elif study.every_order and len(steps) > 1:
        failing = any(not result.passed for result in explorer.results.values())
        known = (
            f"All {decided:,} orders" if decided == orders else f"{decided:,} of {orders:,} orders"
        )
        undefined = any(study.problem.needs.get(step) for step in steps)
        known += " that define each name before its use" * undefined
        summary = (
            f"{known} are decided; {passed or 'none'} passed."
            if failing
            else f"{known} pass, as does each step alone."
        )
        summary = summary if decided else "No order was decided."
        if undefined and not failing:
            summary = (
                f"{plural(passed, 'order')} passed; the rest use a name before defining it, or "
                "were not reached."
            )
    elif plan:
        summary = (
            f"Not every order was run. Of {plural(len(steps), 'step')}, each ran alone and "
            f"{plan.firsts} "
            f"passed in first place. In {plural(run, 'order')}, {plan.covered:,} of the "
            f"{plan.possible:,} possible sequences of three steps were seen to pass."
        )
    else:
        summary = (
            f"{plural(sum(study.problem.alone(s) in explorer.results for s in steps), 'step')} "
            "ran alone"
        )
        summary += f", and {plural(run, 'order')} of them." if run else "."
    return Coverage(
        orders=orders,
        decided=decided,
        exhaustive=decided == orders,
        summary=summary,
        firsts=plan.firsts if plan else None,
        triples=plan.covered if plan else None,
        triples_possible=plan.possible if plan else None,
    )


def _listed_orders(study: Study, steps: Order) -> Sequence[Order]:
    if study.selection.orders:
        kept = (tuple(step for step in order if step in steps) for order in study.selection.orders)
        return [order for order in dict.fromkeys(kept) if 0 < len(order) <= EVERY_ORDER_UP_TO]
    return list(itertools.permutations(steps)) if 0 < len(steps) <= EVERY_ORDER_UP_TO else []


def _order_row(steps: Order, study: Study) -> OrderRow:
    found = study.explorer.result_of(steps)
    labels = tuple(study.selection.labels.get(step, step) for step in steps)
    if not found:
        is_valid = study.explorer.failures.is_runnable(steps, dict(study.problem.needs))
        return OrderRow(
            steps=labels, passed=None, detail="no result" if is_valid else "uses a name too early"
        )
    order, result = found
    if result.passed:
        explorer = study.explorer
        left_out = [
            study.name(n)
            for n in study.problem.lines
            if n in explorer.unusable - explorer.excused and n not in steps
        ]
        return OrderRow(
            steps=labels, passed=True, detail=f"without {listed(left_out, 2)}" * bool(left_out)
        )
    trial = study.lab.failed[order[: result.at + 1]]
    verb, detail = symptom(trial)
    line = trial.failing_line
    place = f"in {study.name(line)}" if line else "at exit"
    return OrderRow(steps=labels, passed=False, detail=f"{detail or verb} {place}")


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
