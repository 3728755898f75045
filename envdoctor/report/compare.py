"""The report of `compare`."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from envdoctor.english import listed, plural, upper_first
from envdoctor.environment.distributions import Installed
from envdoctor.environment.inventory import Inventory
from envdoctor.environment.package_commands import installer_of
from envdoctor.evidence.differences import Delta
from envdoctor.investigate.comparison import Comparison, Result
from envdoctor.investigate.failed_run import FailedRun
from envdoctor.investigate.repair import Round
from envdoctor.model.change import Pin, SetVariable
from envdoctor.probe.runner import Runner
from envdoctor.report.outline import new_report, with_command_runs
from envdoctor.report.program import program_report
from envdoctor.report.record import Difference, Remedy, Report
from envdoctor.report.repair import findings_of_round
from envdoctor.report.temporary import as_if_installed
from envdoctor.workload.request import Request

MOST_UNTESTED = 8

_COST_OF_A_PIN = "It keeps you on what worked, so report the fault and lift the pin later."
_BUILD_MAY_BE_GONE = "The index may not have the very build that worked."
_WITHOUT_BLAME = {
    Result.UNFINISHED: "the bisection did not end, so nothing is blamed",
    Result.BAD_PASSES: "the command passes in {bad} too, so nothing is blamed",
    Result.GOOD_FAILS: "the command fails in {good} too, so nothing is blamed",
    Result.BEYOND_THE_PACKAGES: (
        "the command still fails with all that could be taken from {good}, so nothing is blamed"
    ),
    Result.UNSTEADY: "the failure comes and goes, so nothing is blamed",
    Result.BISECTED: "the mixtures fail in other ways, so nothing is blamed",
}


def listing_report(good: Inventory, bad: Inventory, deltas: Sequence[Delta]) -> Report:
    """Nothing has been run, so it has no verdict to give."""
    summary = f"nothing differs between {good.name} and {bad.name}, as far as they tell."
    notices = list(_partial_list_notices(good, bad))
    if deltas:
        summary = f"{plural(len(deltas), 'difference')}, of which none was tested."
        notices.append("To find the one that matters, run this again with `-- COMMAND` at its end.")
    report = new_report("compare", "inconclusive", summary)
    return replace(report, differences=_rows(deltas, ()), notices=tuple(notices))


def unfetched_report(good: Inventory, bad: Inventory, deltas: Sequence[Delta], why: str) -> Report:
    report = new_report("compare", "inconclusive", f"no release could be fetched, as {why}.")
    notices = tuple(_partial_list_notices(good, bad))
    return replace(report, differences=_rows(deltas, ()), notices=notices, command_runs=0)


def comparison_report(
    comparison: Comparison,
    good: Inventory,
    bad: Inventory,
    base: Installed,
    request: Request,
    runner: Runner,
) -> Report:
    guilty, failed = comparison.culprits.guilty, comparison.failed
    if failed:
        report = _failure_report(failed, comparison, base, request)
    elif comparison.result is Result.BAD_PASSES:
        report = new_report("compare", "clean")
    elif guilty:
        report = new_report("compare", "broken")
    else:
        report = new_report("compare", "inconclusive")
    if guilty:
        summary = f"the command fails because of {listed([_described(each) for each in guilty])}"
    else:
        summary = _WITHOUT_BLAME[comparison.result].format(good=good.name, bad=bad.name)
    report = replace(
        report,
        command="compare",
        summary=f"{summary}.",
        differences=_rows(comparison.mixtures.deltas, guilty),
        notices=(*report.notices, *_partial_list_notices(good, bad), *_notices(comparison)),
    )
    return with_command_runs(report, runner)


def _failure_report(
    failed: FailedRun, comparison: Comparison, base: Installed, request: Request
) -> Report:
    own = findings_of_round(Round(failed))
    if remedy := _rollback_remedy(comparison, base):
        own[0] = replace(own[0], remedies=(remedy, *own[0].remedies))
    report = program_report(failed.program, failed.endings, failed.replay, request.config, own)
    return _as_in_the_base(report, failed, comparison, base)


def _as_in_the_base(
    report: Report, failed: FailedRun, comparison: Comparison, base: Installed
) -> Report:
    """If the bad side is a file, it ran in a temporary environment, whose paths will not last."""
    pins = [each for each in failed.subject.changes if isinstance(each, Pin)]
    if not pins or not failed.replay:
        return report
    pin = comparison.mixtures.bad_side()
    return as_if_installed(report, failed.replay.environment.interpreter.prefix, base.python, pin)


def _rows(deltas: Sequence[Delta], guilty: Collection[Delta]) -> tuple[Difference, ...]:
    return tuple(
        Difference(
            kind=each.kind, name=each.name, good=each.good, bad=each.bad, guilty=each in guilty
        )
        for each in sorted(deltas, key=lambda each: each not in guilty)
    )


def _described(delta: Delta) -> str:
    if delta.good is None:
        return f"the new {delta.name} ({delta.bad})"
    if delta.bad is None:
        return f"the missing {delta.name}"
    return f"{delta.name} {delta.good} → {delta.bad}"


def _rollback_remedy(comparison: Comparison, base: Installed) -> Remedy | None:
    """Undo the differences without which the command has passed in the bad environment."""
    mixtures = comparison.mixtures
    undone = [each for each in mixtures.deltas if each in comparison.culprits.to_undo]
    if not undone:
        return None
    swaps = {each: mixtures.swaps[each] for each in undone if each in mixtures.swaps}
    releases = [swap.good for swap in swaps.values() if swap.good]
    pins = [release.requirement for release in releases]
    found = {release.requirement: mixtures.source_of(release) for release in releases}
    sources = {pin: source for pin, source in found.items() if source is not None}
    is_rebuilt = any(
        swap.good and swap.bad and swap.good.version == swap.bad.version for swap in swaps.values()
    )
    extra = [each.name for each, swap in swaps.items() if not swap.good]
    settings = [SetVariable(each.name, each.good) for each in undone if each not in swaps]
    installer = installer_of(undone[0].name, base, sources)
    words, lines = [], []
    if extra:
        words.append(f"uninstall {listed(extra)}")
        lines.append(installer.uninstall(*extra))
    if pins:
        words.append(f"install {listed(pins)}")
    if sources:
        lines.append(installer.reinstall(*sources) if is_rebuilt else installer.install(*sources))
    caveat = _BUILD_MAY_BE_GONE if is_rebuilt else None
    if unknown := [pin for pin in pins if pin not in sources]:
        caveat = f"No index is known to have your {listed(unknown)}; take it from where it came."
    words += [f"put {each.name} back" for each in settings]
    return Remedy(
        summary=upper_first(listed(words)),
        verified=True,
        verified_on="command",
        command=None,
        shell=(*lines, *(each.as_shell for each in settings)),
        cost=_COST_OF_A_PIN if pins else None,
        caveat=caveat,
    )


def _partial_list_notices(good: Inventory, bad: Inventory) -> Iterator[str]:
    for side in (good, bad):
        if not side.is_whole:
            yield f"{side.name} names only some packages, and any other is not compared."


def _notices(comparison: Comparison) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for delta, reason in comparison.mixtures.untested.items():
        by_reason.setdefault(reason, []).append(delta.name)
    for reason, names in by_reason.items():
        yield f"Not tested, as {reason}: {listed(names, MOST_UNTESTED)}."
    if comparison.unclear:
        yield f"Skipped, for failing in another way: {plural(comparison.unclear, 'mixture')}."
