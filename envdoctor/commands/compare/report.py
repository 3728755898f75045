"""The report of `compare`."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from envdoctor.commands.compare.bisect import Comparison, Result
from envdoctor.commands.compare.differences import Delta, blame
from envdoctor.commands.compare.inventory import Inventory
from envdoctor.english import listed, plural
from envdoctor.environment.installed import Installed
from envdoctor.model.candidate import Candidate, Status
from envdoctor.model.change import Change, Install, Pin, SetVariable, Way
from envdoctor.probe.runner import Runner
from envdoctor.replay.inquiry import Inquiry
from envdoctor.report.common import new_report, with_command_runs
from envdoctor.report.lasting_paths import as_if_installed
from envdoctor.report.of_program import program_report
from envdoctor.report.record import Difference, Report
from envdoctor.request import Request

MOST_UNTESTED = 8

_BUILD_MAY_BE_GONE = "The index may not have the very build that worked."
_WITHOUT_BLAME = {
    Result.UNFINISHED: "the search did not end, so nothing is blamed",
    Result.BAD_PASSES: "the command passes in {bad} too, so nothing is blamed",
    Result.GOOD_FAILS: "the command fails in {good} too, so nothing is blamed",
    Result.BEYOND_THE_PACKAGES: (
        "the command still fails with all that could be taken from {good}, so nothing is blamed"
    ),
    Result.UNSTEADY: "the failure comes and goes, so nothing is blamed",
    Result.BISECTED: "it then fails in other ways, so nothing is blamed",
}


def listing_report(good: Inventory, bad: Inventory, deltas: Sequence[Delta]) -> Report:
    """Return the differences with no verdict, as nothing has been run."""
    summary = f"nothing differs between {good.name} and {bad.name}, as far as they tell."
    notices = tuple(_partial_list_notices(good, bad))
    if deltas:
        summary = f"{plural(len(deltas), 'difference')}, of which none was tested."
    report = new_report("compare", "inconclusive", summary)
    return replace(report, differences=_rows(deltas, ()), notices=notices)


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
    guilty = comparison.culprits.guilty
    if comparison.inquiry:
        report = _failure_report(comparison.inquiry, comparison, base, request)
    elif comparison.result is Result.BAD_PASSES:
        report = new_report("compare", "clean")
    elif guilty:
        report = new_report("compare", "broken")
    else:
        report = new_report("compare", "inconclusive")
    if guilty:
        summary = blame(guilty)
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
    inquiry: Inquiry, comparison: Comparison, base: Installed, request: Request
) -> Report:
    """Return the report on the failure in the bad environment.

    If the bad side is a file, it ran in a temporary environment, whose paths will not last.
    """
    if rollback := _rollback(comparison):
        inquiry = dataclasses.replace(inquiry, candidates=[rollback, *inquiry.candidates])
    report = program_report([inquiry], request.config)
    mixtures, environment = comparison.mixtures, inquiry.incident.environment
    changes = mixtures.changes(frozenset(mixtures.testable))
    if not environment or not any(isinstance(change, Pin) for change in changes):
        return report
    return as_if_installed(report, environment.interpreter.prefix, base.python, mixtures.bad_side())


def _rows(deltas: Sequence[Delta], guilty: Collection[Delta]) -> tuple[Difference, ...]:
    return tuple(
        Difference(
            kind=delta.kind, name=delta.name, good=delta.good, bad=delta.bad, guilty=delta in guilty
        )
        for delta in sorted(deltas, key=lambda delta: delta not in guilty)
    )


def _rollback(comparison: Comparison) -> Candidate | None:
    """Undo the differences without which the command has passed in the bad environment."""
    mixtures = comparison.mixtures
    undone = [delta for delta in mixtures.deltas if delta in comparison.culprits.to_undo]
    if not undone:
        return None
    swaps = {delta: mixtures.swaps[delta] for delta in undone if delta in mixtures.swaps}
    good = [swap.good for swap in swaps.values() if swap.good]
    found = {release.requirement: mixtures.source_of(release) for release in good}
    sources = {pin: source for pin, source in found.items() if source is not None}
    extra = tuple(delta.name for delta, swap in swaps.items() if not swap.good)
    is_rebuilt = any(
        swap.good and swap.bad and swap.good.version == swap.bad.version for swap in swaps.values()
    )
    changes: list[Change] = [
        SetVariable(delta.name, delta.good) for delta in undone if delta not in swaps
    ]
    if swaps:
        words = []
        if extra:
            words.append(f"uninstall {listed(extra)}")
        if found:
            words.append(f"install {listed(list(found))}")
        way = Way.REINSTALL if is_rebuilt else Way.INSTALL
        install = Install(listed(words), tuple(sources), extra, way, tuple(sources.values()))
        changes.insert(0, install)
    caveat = _BUILD_MAY_BE_GONE if is_rebuilt else None
    if unknown := [pin for pin in found if pin not in sources]:
        caveat = f"No index is known to have your {listed(unknown)}; take it from where it came."
    return Candidate(tuple(changes), Status.VERIFIED_ON_COMMAND, caveat)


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
        combinations = plural(comparison.unclear, "combination")
        yield f"Skipped, for failing in another way: {combinations} of the differences."
