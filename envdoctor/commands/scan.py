"""`envdoctor scan`."""

from envdoctor.environment.distributions import Installed
from envdoctor.environment.variables import probe_environment
from envdoctor.evidence.files import LocalFiles
from envdoctor.fixes.jobs import start_runner
from envdoctor.investigate.examine import examine
from envdoctor.investigate.imports import choose_steps
from envdoctor.investigate.target import make_target, with_display_for
from envdoctor.model.environment import Environment, Interpreter
from envdoctor.probe.progress import Progress
from envdoctor.report.cache import Inputs, inputs_of
from envdoctor.report.record import Report
from envdoctor.report.scan import scan_report
from envdoctor.workload.request import Request
from envdoctor.workload.selection import read_request


def scan(python: Interpreter, request: Request, progress: Progress) -> tuple[Report, Inputs]:
    """The report, and the files and folders that it depends on."""
    with start_runner(request, progress) as runner:
        installed = Installed(python)
        wanted = read_request(request, installed)
        environment = Environment(python, probe_environment()).with_variables(wanted.variables)
        with with_display_for(wanted.steps, environment, installed, request) as environment:
            files = LocalFiles(installed)
            selection = choose_steps(wanted, environment, files, runner)
            target = make_target(selection, environment, files, request)
            examination = examine(target, runner)
        return scan_report(examination), inputs_of(runner.trials, installed, selection.files)
