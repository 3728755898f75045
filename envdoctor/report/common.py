"""The parts of a report that every command fills in alike."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from envdoctor import __version__
from envdoctor.changes.startup_hook import installed_hooks
from envdoctor.english import plural
from envdoctor.environment import cuda
from envdoctor.environment.installed import Installed
from envdoctor.environment.machine import system_name
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.secrets import scrub, shown_command
from envdoctor.environment.variables import probe_environment, shown
from envdoctor.evidence.files import LocalFiles
from envdoctor.mechanisms.ranking import CLASHES
from envdoctor.model.environment import Environment, Interpreter
from envdoctor.model.trial import Trial
from envdoctor.probe.runner import Runner
from envdoctor.report import record
from envdoctor.report.record import Finding, Report, TrialRow, Verdict
from envdoctor.source.names import names_in


def new_report(command: str, verdict: Verdict, summary: str = "") -> Report:
    return Report(
        schema=record.SCHEMA,
        version=__version__,
        command=command,
        verdict=verdict,
        summary=summary,
        steps=(),
        coverage=record.NO_COVERAGE,
        trials=(),
        safe_order=None,
        findings=(),
    )


def verdict_of(findings: Sequence[Finding]) -> Verdict:
    errors = [finding for finding in findings if finding.severity == "error"]
    if any(map(_is_conflict, errors)):
        return "conflict"
    if errors:
        return "broken"
    return "clean"


def with_command_runs(report: Report, runner: Runner) -> Report:
    """Add how often and how long the user's command ran, and why that stopped early, if it did."""
    notice = f"Your command was run {plural(runner.command_runs, 'time')}."
    report = replace(
        report,
        seconds=round(runner.seconds, 2),
        command_runs=runner.command_runs,
        notices=(*report.notices, notice),
    )
    if not runner.stopped:
        return replace(report, stopped=None)
    summary = f"{report.summary.removesuffix('.')}; it is incomplete, as {runner.stopped}."
    return replace(report, summary=summary, stopped=str(runner.stopped))


def command_line(command: Sequence[str]) -> str:
    return shown_command(command, probe_environment())


def trial_row(trial: Trial) -> TrialRow:
    row = TrialRow(steps=trial.lines, outcome=trial.outcome, seconds=round(trial.seconds, 3))
    return row if trial.passed else replace(row, failed_at=trial.at)


def describe_environment(
    environment: Environment,
    files: LocalFiles,
    steps: Iterable[str] = (),
    libraries: Iterable[str] = (),
) -> record.Environment:
    installed, python, variables = files.installed, environment.interpreter, environment.variables
    return record.Environment(
        python=python.path,
        python_version=python.version,
        system=system_name(),
        libc=python.libc,
        variables={name: scrub(value, variables) for name, value in shown(variables).items()},
        packages=_describe_packages(distributions_used(steps, libraries, installed)),
        cuda=_describe_cuda(environment, installed),
        installed=_describe_packages(installed.distributions.values()),
    )


def distributions_used(
    steps: Iterable[str], libraries: Iterable[str], installed: Installed
) -> set[Distribution]:
    """Return the distributions that these steps import, or that own these libraries."""
    modules = (module for step in steps for module in names_in(step).imports)
    imported = {package for module in modules for package in installed.providing(module)}
    return imported.union(filter(None, map(installed.owner, libraries)))


def hook_notices(python: Interpreter) -> Iterator[str]:
    for hook in installed_hooks(python):
        yield (
            "A start-up hook from `envdoctor fix` is installed, and was active in every run: "
            f"{hook.summary} ({hook.file}). To remove it, run `envdoctor fix --undo` in "
            f"{hook.folder}."
        )


def _describe_packages(distributions: Iterable[Distribution]) -> tuple[record.Package, ...]:
    rows = set()
    for package in distributions:
        installer = f"{package.installer} (editable)" if package.is_editable else package.installer
        rows.add((package.name, package.version, installer, bool(package.origin)))
    return tuple(
        record.Package(name=name, version=version, installer=installer, is_local=is_local)
        for name, version, installer, is_local in sorted(rows)
    )


def _describe_cuda(environment: Environment, installed: Installed) -> record.Cuda | None:
    if not (packages := cuda.cuda_packages(installed)):
        return None
    return record.Cuda(
        majors=tuple(cuda.cuda_majors(installed)),
        driver=cuda.driver_version(),
        toolkit=cuda.toolkit_version(environment.variables),
        packages={package.name: package.version for package in packages},
    )


def _is_conflict(finding: Finding) -> bool:
    """Judge by the orders where any were run, and otherwise by the mechanism."""
    if finding.kind:
        return finding.kind in ("after-another", "every-order")
    return finding.mechanism in CLASHES
