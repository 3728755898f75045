"""Advice as commands to paste, worked out from the installed files and with no network."""

import re
import shlex
from collections.abc import Iterator, Sequence

from envdoctor.english import listed
from envdoctor.environment import builds
from envdoctor.environment.distributions import Installed
from envdoctor.environment.machine import system_family
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.package_commands import (
    Conda,
    Installer,
    Pip,
    as_root,
    conda_of,
    installer_of,
)
from envdoctor.evidence.evidence import Evidence
from envdoctor.knowledge.system_libraries import providers_of
from envdoctor.model.hypothesis import Advice

MOST_SERIES_BEHIND = 5  # an older lower bound is only the oldest release that was ever tested

_REQUIREMENT = re.compile(r"([\w.-]*)(.*)")
_IN_CONDA = re.compile(r"(?:conda|forge|mamba)[\w.-]{0,10}[/\\]|[/\\]envs[/\\]")
_ON_RPM_SYSTEM = re.compile(r"(?<![\w.])/(?:usr/)?lib64/")


class Commands:
    """Each command uses the tool that installed the package, and that tool's name for it."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._installed = evidence, evidence.files.installed

    @property
    def conda(self) -> Conda | None:
        """None unless it is a conda environment."""
        if self._installed and self._installed.is_conda:
            return conda_of(self._installed)
        if not self._installed and _IN_CONDA.search(self._evidence.run.output):
            return Conda()
        return None

    def is_from_conda(self, name: str) -> bool:
        return isinstance(self._installer(name), Conda)

    def install(self, *requirements: str, index: str = "") -> str:
        return self._installer(requirements[0]).install(
            *self._for_installer(requirements), index=index
        )

    def reinstall(self, *requirements: str, index: str = "") -> str:
        return self._installer(requirements[0]).reinstall(
            *self._for_installer(requirements), index=index
        )

    def upgrade(self, *names: str) -> str:
        return self._installer(names[0]).upgrade(*self._for_installer(names))

    def uninstall(self, *names: str) -> str:
        without_origins = (
            each.split()[0].rpartition("::")[2] for each in self._for_installer(names)
        )
        return self._installer(names[0]).uninstall(*without_origins)

    def rebuild(self, name: str) -> str:
        return self._installer(name).rebuild(*self._for_installer([name]))

    def _installer(self, requirement: str) -> Installer:
        if self._installed:
            return installer_of(_split(requirement)[0], self._installed)
        return Pip()

    def _for_installer(self, requirements: Sequence[str]) -> Iterator[str]:
        """conda has names of its own, such as pytorch for torch."""
        installed = self._installed
        if not installed:
            yield from requirements
            return
        for requirement in requirements:
            name, rest = _split(requirement)
            conda_package = installed.conda_package(name)
            if conda_package and self.is_from_conda(requirements[0]):
                name = "::".join(filter(None, (conda_package.channel, conda_package.name)))
            distribution = installed.named(name)
            # The index's package of that name may be a stranger's.
            if distribution and distribution.origin:
                rest = f" @ {distribution.origin}"
            yield name + rest


def upgrade(evidence: Evidence, name: str, why: str = "") -> Advice:
    """`why` continues the sentence "Upgrade NAME"."""
    commands, installed = Commands(evidence), evidence.files.installed
    command = commands.upgrade(name)
    if installed and (current := installed.named(name) or installed.conda_package(name)):
        command = commands.install(f"{name}>{builds.public_version(current)}")
        if current.origin:
            return Advice(f"Upgrade {name}{why}, from where it came: {current.origin}", leads=True)
    return Advice(f"Upgrade {name}{why}", (command,), leads=True)


def reinstall(evidence: Evidence, distribution: Distribution, why: str = "") -> Advice:
    command = Commands(evidence).reinstall(f"{distribution.name}=={distribution.version}")
    return Advice(f"Reinstall {distribution.name}{why}", (command,), leads=True)


def rebuild(evidence: Evidence, name: str, why: str) -> Advice:
    summary = f"Build {name} from source, {why}"
    if not evidence.files.installed:
        summary += "; if it came from a repository, give that in place of its name"
    return Advice(summary, (Commands(evidence).rebuild(name),))


class Pairing:
    """Two installed distributions, of which the user was built for another release of the other."""

    def __init__(self, user: Distribution, provider: Distribution, installed: Installed) -> None:
        self.user, self.provider = user, provider
        self._requirement = builds.requirement_on(provider, user, installed)
        self._version = builds.as_version(provider.version)
        self._bound = builds.lower_bound(self._requirement) if self._requirement else None

    @property
    def unmet(self) -> str | None:
        """What the user requires of the provider, if the installed release is not that."""
        wanted, version = self._requirement, self._version
        if wanted and version and not wanted.specifier.contains(version, prereleases=True):
            return str(wanted)
        return None

    @property
    def older_series(self) -> str | None:
        """The series that the user was built for, if its lower bound names a recent, older one."""
        bound, version = self._bound, self._version
        if not bound or not version or bound.major != version.major:
            return None
        if 0 < version.minor - bound.minor <= MOST_SERIES_BEHIND:
            return builds.series(bound)
        return None

    @property
    def built_for(self) -> str | None:
        """The older releases that the user was most likely built for, as a requirement."""
        if self.older_series:
            return f"{self.provider.name}=={self.older_series}.*"
        if self._bound and self._version and self._bound.major < self._version.major:
            return f"{self.provider.name}<{self._version.major}"
        return None

    def explanation(self) -> str:
        user, provider = self.user, self.provider
        if self.unmet:
            return f"{user.name} requires {self.unmet}, so {provider.name} is the odd one."
        if self.built_for:
            return (
                f"{user.name} accepts {self._requirement}, so it was most likely built for "
                f"{self.built_for}, and {provider.name} is too new for it."
            )
        return f"So {user.name} was built for another release of {provider.name}."

    def advice(self, evidence: Evidence) -> Iterator[Advice]:
        user, provider, commands = self.user.name, self.provider.name, Commands(evidence)
        if self.unmet:
            summary = f"Install {self.unmet}, as {user} requires"
            yield Advice(summary, (commands.install(self.unmet),), leads=True)
        elif self.built_for:
            summary = f"Install {self.built_for}, which {user} was most likely built for"
            yield Advice(summary, (commands.install(self.built_for),), leads=True)
            yield upgrade(evidence, user, f" to a release for {provider} {self.provider.version}")
        else:
            summary = f"Upgrade {user} and {provider} together"
            yield Advice(summary, (commands.upgrade(user, provider),), leads=True)
            yield rebuild(evidence, user, f"against the {provider} that is installed")


def system_packages(evidence: Evidence, libraries: Sequence[str]) -> list[Advice]:
    """How to install these on this system first, and then on the others if it is not known."""
    is_here, names = evidence.files.installed is not None, listed(libraries)
    providers = [providers_of(library) for library in libraries]
    apt = list(dict.fromkeys(each.apt for each in providers))
    with_apt = f"Install {listed(apt)}, which has {names} on Debian and Ubuntu"
    if any(each.is_guess for each in providers):
        with_apt = f"Install the system package with {names}; {listed(apt)} is only a guess at it"
    # dnf, zypper and apk find a package by the library that it provides.
    rpm = [f"{library}()(64bit)" for library in libraries]
    provider = f"Install the package that provides {names}"
    options = {
        "apt": (with_apt, ["apt-get", "install", *apt]),
        "dnf": (f"{provider} on Fedora and Red Hat", ["dnf", "install", *rpm]),
        "apk": (f"{provider} on Alpine", ["apk", "add", *(f"so:{each}" for each in libraries)]),
        "zypper": (f"{provider} on SUSE", ["zypper", "install", *rpm]),
    }
    advice = []
    for manager in _package_managers(evidence):
        summary, words = options[manager]
        advice.append(Advice(summary, (as_root(shlex.join(words), is_here),), leads=True))
    conda, packages = Commands(evidence).conda, [each.conda for each in providers]
    if conda and all(packages):
        summary = f"Without root, try conda-forge's {listed(packages)}"
        advice.insert(1, Advice(summary, (conda.install(*dict.fromkeys(packages)),)))
    return advice


def _package_managers(evidence: Evidence) -> list[str]:
    """This system's own, else those that suit the log, likeliest first."""
    if evidence.files.installed and (family := system_family()):
        return [family]
    if "Error loading shared library" in evidence.said:  # musl's wording
        return ["apk"]
    if _ON_RPM_SYSTEM.search(evidence.run.output):
        return ["dnf", "apt"]
    return ["apt", "dnf", "apk"]


def _split(requirement: str) -> tuple[str, str]:
    name, rest = _REQUIREMENT.findall(requirement)[0]
    return name, rest
