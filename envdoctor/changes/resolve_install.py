"""The user's installer as a trial, so that it is bounded and ends with envdoctor."""

from collections.abc import Mapping, Sequence

from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.secrets import scrub
from envdoctor.environment.variables import probe_environment
from envdoctor.install.fetcher import Fetcher
from envdoctor.install.pip_uv import Installer
from envdoctor.model.change import Install, Pin
from envdoctor.model.environment import Environment
from envdoctor.model.experiment import Experiment, Observe
from envdoctor.model.workload import Command
from envdoctor.probe.runner import Runner
from envdoctor.scratch import temporary_folder

INSTALL_SECONDS = 1800  # CUDA's wheels come to several gigabytes


def start_fetcher(installed: Installed, runner: Runner) -> Fetcher:
    """What it fetches lasts as long as the runner."""
    # On PYTHONPATH a package would count as installed, and the installer might import it.
    variables = {name: value for name, value in probe_environment().items() if name != "PYTHONPATH"}

    def execute(argv: Sequence[str], settings: Mapping[str, str | None]) -> tuple[bool, str]:
        own = {
            name: value for name, value in {**variables, **settings}.items() if value is not None
        }
        command, environment = (
            Command(tuple(argv), in_place=True),
            Environment(installed.python, own),
        )
        experiment = Experiment(environment, command, (), Observe.NOTHING, INSTALL_SECONDS)
        trial = runner.run(experiment, "ask the installer")
        return trial.passed, scrub(trial.output, own)

    folder = runner.hold(temporary_folder(near=installed.python.prefix))
    return Fetcher(Installer(installed, folder, execute), installed)


def pin_of(
    added: Sequence[Distribution],
    installed: Installed,
    installer: Installer | None = None,
    removed: Sequence[Distribution] = (),
) -> Pin:
    """These in place of any namesakes that are installed."""
    replaced = filter(None, (installed.named(each.name) for each in added))
    releases = tuple(each.requirement for each in added)
    sources = tuple(each.indexes for each in added)
    return Pin(
        Install(f"install {' and '.join(releases)}", releases, sources=sources),
        added=tuple(each.record for each in added),
        removed=tuple(each.record for each in (*replaced, *removed)),
        commands=installer.commands_for(added) if installer else (),
    )
