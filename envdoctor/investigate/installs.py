"""The user's installer as a trial, so that it is bounded and ends with envdoctor."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from envdoctor.environment.assembly import temporary_folder
from envdoctor.environment.distributions import Installed
from envdoctor.environment.installer import Fetch, Installer
from envdoctor.environment.lists.model import Listed, Source
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.secrets import scrub
from envdoctor.environment.variables import probe_environment
from envdoctor.model.change import Pin
from envdoctor.model.environment import Environment
from envdoctor.model.experiment import Experiment, Observe
from envdoctor.model.workload import Command
from envdoctor.probe.runner import Runner

INSTALL_SECONDS = 1800  # CUDA's wheels come to several gigabytes


def start_installer(installed: Installed, runner: Runner) -> Installer:
    """What it fetches lasts as long as the runner."""
    # On PYTHONPATH a package would count as installed, and the installer might import it.
    variables = {name: value for name, value in probe_environment().items() if name != "PYTHONPATH"}
    environment = Environment(installed.python, variables)

    def execute(argv: Sequence[str], settings: Mapping[str, str]) -> tuple[bool, str]:
        command, own = Command(tuple(argv)), environment.with_variables(settings)
        experiment = Experiment(own, command, (), Observe.NOTHING, INSTALL_SECONDS)
        trial = runner.run(experiment, "ask the installer")
        return trial.passed, scrub(trial.output, variables)

    return Installer(installed, Path(runner.hold(temporary_folder(installed.python))), execute)


def fetch_listed(
    packages: Sequence[Listed],
    options: Sequence[str],
    installer: Installer,
    beside: Installed | None = None,
) -> list[Distribution]:
    """Just these, or if they are to go `beside` others, with whatever they need there.

    An installer takes hashes for all its packages or for none, so the two kinds are fetched apart.
    A list with hashes already names every dependency.
    """
    present = dict(beside.distributions) if beside else {}
    for each in packages:
        if each.source is Source.WHEEL:  # it may be a new build of the installed version
            present.pop(each.key, None)
    added: dict[str, Distribution] = {}
    for has_hashes in (True, False):
        if lines := [each.line for each in packages if bool(each.hashes) == has_hashes]:
            wanted = Fetch(
                (*options, *lines),
                tuple((present | added).values()),
                with_dependencies=bool(beside) and not has_hashes,
            )
            added |= {each.key: each for each in installer.fetch(wanted)}
    return list(added.values())


def pin_of(
    added: Sequence[Distribution],
    installed: Installed,
    command: tuple[str, ...] = (),
    removed: Sequence[Distribution] = (),
) -> Pin:
    """These in place of any namesakes that are installed. `command` is the installer's."""
    replaced = filter(None, (installed.named(each.name) for each in added))
    return Pin(
        releases=tuple(each.requirement for each in added),
        added=tuple(each.record for each in added),
        removed=tuple(each.record for each in (*replaced, *removed)),
        installer=command,
    )
