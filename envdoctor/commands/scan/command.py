"""`envdoctor scan`."""

import time

from msgspec.structs import replace

from envdoctor.cache.keep import keep_scan
from envdoctor.cache.store import Cache
from envdoctor.cache.trials import EarlierTrials
from envdoctor.commands.scan.with_install import addition_report, install_temporarily
from envdoctor.english import plural
from envdoctor.environment.distributions import Installed
from envdoctor.environment.variables import probe_environment
from envdoctor.evidence.files import LocalFiles
from envdoctor.examine import Examination, examine
from envdoctor.fixes.jobs import start_runner
from envdoctor.investigate.imports import choose_steps
from envdoctor.investigate.target import make_target, with_display_for
from envdoctor.model.environment import Environment, Interpreter
from envdoctor.probe.progress import Progress
from envdoctor.probe.runner import Runner
from envdoctor.report.record import Report
from envdoctor.report.scan import scan_report
from envdoctor.workload.request import Request
from envdoctor.workload.selection import read_request


def scan(python: Interpreter, request: Request, progress: Progress) -> Report:
    with start_runner(request, progress) as runner:
        if not request.additions:
            return scan_report(_examine(python, request, runner))
        addition = install_temporarily(request.additions, Installed(python), runner)
        examination = _examine(addition.python, request, runner)
        return addition_report(examination, addition, runner)


def scan_after_miss(
    python: Interpreter, request: Request, progress: Progress, cache: Cache
) -> Report:
    """It reuses the trials that still hold, and leaves its own result in the cache."""
    began, notice = time.time(), cache.reason_for_miss()
    earlier = EarlierTrials(cache.trials(), cache.changed, request.config.cache_ignores)
    with start_runner(request, progress, earlier.recall) as runner:
        examination = _examine(python, request, runner)
        report = scan_report(examination)
    if earlier.reused:
        notice += f" {plural(earlier.reused, 'earlier trial')} still held."
    if reason := keep_scan(report, examination.search.target, runner.trials, began, cache, earlier):
        notice += f" This result was not kept, as {reason}."
    return replace(report, notices=(*report.notices, notice))


def _examine(python: Interpreter, request: Request, runner: Runner) -> Examination:
    installed = Installed(python)
    files, wanted = LocalFiles(installed), read_request(request, installed)
    environment = Environment(python, probe_environment()).with_variables(wanted.variables)
    with with_display_for(wanted.steps, environment, installed, request) as environment:
        selection = choose_steps(wanted, environment, files, runner)
        return examine(make_target(selection, environment, files, request), runner)
