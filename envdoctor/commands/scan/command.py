"""`envdoctor scan`."""

import time

from msgspec.structs import replace

from envdoctor.changes.prepare import start_runner
from envdoctor.commands.scan.cache.keep import keep_scan
from envdoctor.commands.scan.cache.store import Cache
from envdoctor.commands.scan.cache.trials import EarlierTrials
from envdoctor.commands.scan.with_install import addition_report, install_temporarily
from envdoctor.english import plural
from envdoctor.environment.installed import Installed
from envdoctor.environment.variables import probe_environment
from envdoctor.evidence.files import LocalFiles
from envdoctor.examine import Examination, examine
from envdoctor.model.environment import Environment, Interpreter
from envdoctor.probe.progress import Progress
from envdoctor.probe.runner import Runner
from envdoctor.report.of_scan import scan_report
from envdoctor.report.record import Report
from envdoctor.request import Request
from envdoctor.steps.discover import choose_steps
from envdoctor.steps.selection import read_request
from envdoctor.steps.target import make_target, with_display_for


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
    """Scan with the earlier trials that still hold, and leave the result in the cache."""
    began, notice = time.time(), cache.reason_for_miss()
    earlier = EarlierTrials(cache.trials(), cache.changed, request.config.cache_ignores)
    with start_runner(request, progress, earlier.recall) as runner:
        examination = _examine(python, request, runner)
        report = scan_report(examination)
    if earlier.reused:
        notice += f" {plural(earlier.reused, 'earlier run')} still held."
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
