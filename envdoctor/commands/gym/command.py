"""`envdoctor gym`."""

import contextlib

from envdoctor.changes.prepare import start_runner
from envdoctor.commands.gym import factories
from envdoctor.commands.gym.checks import run_checks
from envdoctor.commands.gym.plugins import with_plugin
from envdoctor.commands.gym.report import gym_report
from envdoctor.environment.choice import choose_python
from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import find_interpreter, locate
from envdoctor.environment.variables import probe_environment
from envdoctor.evidence.files import LocalFiles
from envdoctor.examine import examine
from envdoctor.model.environment import Environment
from envdoctor.probe.progress import Progress
from envdoctor.report.record import Report
from envdoctor.request import Request
from envdoctor.steps.selection import Selection
from envdoctor.steps.target import make_target, with_display_for


def check_environment(spec: str, request: Request, progress: Progress) -> Report:
    python = find_interpreter(choose_python(request.python, progress.announce))
    factory = factories.find_factory(spec, python)
    frameworks = [name for name, place in locate(python, factories.FRAMEWORKS).items() if place]
    imports = tuple(f"import {name}" for name in frameworks)
    with contextlib.ExitStack() as cleanup:
        runner = cleanup.enter_context(start_runner(request, progress))
        installed, environment = Installed(python), Environment(python, probe_environment())
        factory = with_plugin(factory, environment, installed, runner)
        orders = ((factory.create, *imports), (*imports, factory.create))
        selection = Selection(orders[0], orders=orders, names={factory.create: spec})
        display = with_display_for(imports, environment, installed, request)
        target = make_target(
            selection, cleanup.enter_context(display), LocalFiles(installed), request
        )
        checks = run_checks(factory, spec, target, runner)
        return gym_report(spec, frameworks, checks, examine(target, runner))
