"""An `Install` as the `Pin` that the user's installers make of it, and what releases there are."""

import datetime
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.packages import Packages
from envdoctor.environment.secrets import scrub
from envdoctor.environment.variables import probe_environment
from envdoctor.install.download.choose import find_pip, uses_uv
from envdoctor.install.download.conda import CondaReleases
from envdoctor.install.download.fetcher import Fetcher
from envdoctor.install.download.installer import Execute
from envdoctor.install.download.pip import PipInstaller
from envdoctor.install.download.uv import UvInstaller
from envdoctor.install.download.wheels import WheelReleases
from envdoctor.install.errors import InstallerError
from envdoctor.install.managers.manager import name_in, release_in
from envdoctor.model.change import Install, Pin, Way
from envdoctor.model.environment import Environment
from envdoctor.model.experiment import Experiment, Observe
from envdoctor.model.index import Indexes
from envdoctor.model.workload import Command
from envdoctor.probe.runner import Runner
from envdoctor.scratch import temporary_folder

INSTALL_SECONDS = 1800  # CUDA's wheels come to several gigabytes
# With the first, a package would count as installed. The others would send it somewhere else.
_NOT_FOR_AN_INSTALLER = ("PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_USER")


class Resolver:
    """It asks conda about conda's packages, and pip or uv about the others.

    Its methods raise InstallerError. What it fetches lasts as long as the runner.
    """

    def __init__(self, installed: Installed, runner: Runner) -> None:
        self.packages, self._runner = Packages(installed), runner
        self._resolve = functools.cache(self._resolve_anew)

    def versions(self, package: Distribution, upwards: bool) -> Iterator[Version]:
        """Yield those on one side of its own, nearest first, with at least one of each series."""
        return self._releases(package.is_conda_record).versions(package, upwards)

    def released(self, package: Distribution) -> datetime.date | None:
        return self._releases(package.is_conda_record).released(package)

    def versions_on(
        self, day: datetime.date, packages: Sequence[Distribution]
    ) -> dict[Distribution, Version]:
        """Return the newest release that each had by that day, as far as that is known."""
        found: dict[Distribution, Version] = {}
        for is_conda in {package.is_conda_record for package in packages}:
            own = [package for package in packages if package.is_conda_record == is_conda]
            found |= self._releases(is_conda).versions_on(day, own)
        return found

    def resolve(self, installs: Sequence[Install]) -> tuple[Pin, ...]:
        """Return conda's pin and then the one of wheels, without any that would change nothing."""
        parts = (self._part(installs, is_conda) for is_conda in (True, False))
        pins = (self._resolve(part) for part in parts if part.add or part.remove)
        return tuple(pin for pin in pins if pin)

    def _part(self, installs: Sequence[Install], is_conda: bool) -> Install:
        """Join what they ask of one installer, in its own names. The last word on each counts."""
        added: dict[str, tuple[str, Indexes]] = {}
        removed, way = {}, Way.INSTALL
        for install in installs:
            for name in install.remove:
                package = self.packages.named(name)
                if package and package.is_conda_record == is_conda:
                    removed[package.key] = package.name
            for at, requirement in enumerate(install.add):
                package = self.packages.named(name_in(requirement), install.from_conda)
                if (package.is_conda_record if package else install.from_conda) != is_conda:
                    continue
                if package and not install.from_conda:
                    requirement = package.name + release_in(requirement)
                key = canonicalize_name(name_in(requirement))
                added[key] = requirement, next(iter(install.sources[at:]), ())
                if removed.pop(key, None) or install.way is Way.REINSTALL:
                    way = Way.REINSTALL
        requirements = tuple(requirement for requirement, _ in added.values())
        sources = tuple(source for _, source in added.values())
        return Install("", requirements, tuple(removed.values()), way, sources, is_conda)

    def _resolve_anew(self, install: Install) -> Pin | None:
        return self._releases(install.from_conda).resolve(install)

    def _releases(self, is_conda: bool) -> CondaReleases | WheelReleases:
        return self._of_conda if is_conda else self._of_wheels

    @functools.cached_property
    def _of_conda(self) -> CondaReleases:
        installed = self.packages.installed
        folder = self._runner.hold(temporary_folder(near=installed.python.prefix))
        return CondaReleases(self.packages, folder, tool_runner(installed, self._runner))

    @functools.cached_property
    def _of_wheels(self) -> WheelReleases:
        return WheelReleases(self.packages, start_fetcher(self.packages.installed, self._runner))


def start_fetcher(installed: Installed, runner: Runner) -> Fetcher:
    """Return a fetcher that uses uv or pip. What it fetches lasts as long as the runner."""
    folder = runner.hold(temporary_folder(near=installed.python.prefix))
    execute = tool_runner(installed, runner)
    if uses_uv(installed):
        return Fetcher(UvInstaller(installed, folder, execute), installed)
    if pip := find_pip(installed):
        return Fetcher(PipInstaller(pip, installed, folder, execute), installed)
    raise InstallerError("neither pip nor uv was found", is_about_index=True)


def tool_runner(installed: Installed, runner: Runner, may_stop: bool = True) -> Execute:
    """Return what runs an installer as a trial is run: bounded, and ending with envdoctor."""
    usual = probe_environment() | dict.fromkeys(_NOT_FOR_AN_INSTALLER)

    def execute(
        argv: Sequence[str], variables: Mapping[str, str | None], prefix: str = ""
    ) -> tuple[bool, str]:
        own = {name: value for name, value in {**usual, **variables}.items() if value is not None}
        python = replace(installed.python, prefix=prefix) if prefix else installed.python
        command = Command(tuple(argv), in_place=not prefix)
        experiment = Experiment(
            Environment(python, own), command, (), Observe.NOTHING, INSTALL_SECONDS
        )
        run = runner.run_tool(experiment, may_stop)
        return run.passed, scrub(run.output, own)

    return execute
