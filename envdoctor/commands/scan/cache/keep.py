"""Put a finished scan in the cache, if its result will last."""

from collections.abc import Sequence

from packaging.version import Version

from envdoctor.commands.scan.cache import inputs
from envdoctor.commands.scan.cache.store import Cache
from envdoctor.commands.scan.cache.trials import EarlierTrials
from envdoctor.model.trial import Trial
from envdoctor.report.record import Report
from envdoctor.steps.target import Target

FIRST_WITH_AUDIT_HOOKS = Version("3.8")  # before it, what a failing import has read is not seen


def keep_scan(
    report: Report,
    target: Target,
    trials: Sequence[Trial],
    began: float,
    cache: Cache,
    earlier: EarlierTrials,
) -> str | None:
    """Return None if the scan was kept, and otherwise the reason why not.

    `began` must come from the clock that the times of files follow.
    """
    if reason := _reason_not_to_keep(report, target, trials):
        return reason
    common = inputs.of_any_trial(target.environment.interpreter)
    loads = {load for trial in trials for load in trial.loads}
    by_trial = [(trial, common | inputs.of_trial(trial, loads)) for trial in trials]
    whole = common | inputs.of_report(target.files.installed, target.selection.files)
    for _, of_trial in by_trial:
        whole |= of_trial
    if path := next(inputs.changed_since(began, whole, trials), None):
        return f"{path} changed during the scan"
    cache.keep(report, whole.files, whole.folders, earlier.encode(by_trial))
    return None


def _reason_not_to_keep(report: Report, target: Target, trials: Sequence[Trial]) -> str | None:
    if report.stopped or report.verdict == "inconclusive":
        return "it is not conclusive"
    if target.request.try_versions:
        return "it depends on the package index"
    for finding in report.findings:
        if finding.out_of_memory or finding.outcome == "hang":
            return "it depends on time or memory"
        came_once = finding.outcome and finding.mechanism == "unknown" and not finding.runs
        if came_once or finding.failed_runs != finding.runs:
            return "a failure comes and goes"
    version = Version(target.environment.interpreter.version)
    if version < FIRST_WITH_AUDIT_HOOKS and not all(trial.passed for trial in trials):
        return f"Python {version} does not show what a failing import has read"
    return None
