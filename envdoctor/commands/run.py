"""`envdoctor run`, after the program has ended."""

from msgspec.structs import replace

from envdoctor.environment.distributions import Installed
from envdoctor.environment.variables import probe_environment
from envdoctor.evidence.endings import Ending, endings_of
from envdoctor.evidence.files import LocalFiles
from envdoctor.fixes.jobs import start_runner
from envdoctor.investigate.examine import Examination, examine
from envdoctor.investigate.replay import interpreter_of, plan_replay, python_behind
from envdoctor.investigate.target import make_target, with_display_for
from envdoctor.model.environment import Environment
from envdoctor.probe.journal import Interpreted
from envdoctor.probe.program import Program
from envdoctor.probe.progress import Progress
from envdoctor.report.outline import describe_environment
from envdoctor.report.program import program_report, uneventful_report
from envdoctor.report.record import Report
from envdoctor.workload.request import Request


def diagnose_run(program: Program, request: Request, progress: Progress) -> Report:
    if not (endings := endings_of(program)):
        return uneventful_report(program)
    python = python_behind(program, endings[0].evidence)
    if not (interpreter := interpreter_of(program, python)):
        return program_report(program, endings, python, None, request.config)
    files = LocalFiles(Installed(interpreter))
    environment = Environment(interpreter, probe_environment())
    endings = [ending.with_files(files) for ending in endings]
    replay = _replay(endings[0], python, environment, files, request, progress)
    report = program_report(program, endings, python, replay, request.config)
    return replace(
        report, environment=report.environment or describe_environment(environment, files)
    )


def _replay(
    ending: Ending,
    python: Interpreted | None,
    environment: Environment,
    files: LocalFiles,
    request: Request,
    progress: Progress,
) -> Examination | None:
    installed = files.installed
    selection, environment = plan_replay(ending.evidence, python, environment, installed, request)
    if not selection.steps:
        return None
    with (
        start_runner(request, progress) as runner,
        with_display_for(selection.steps, environment, installed, request) as environment,
    ):
        return examine(make_target(selection, environment, files, request), runner)
