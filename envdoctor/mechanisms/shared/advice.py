"""What to install, worked out from the installed files and with no network."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence

from envdoctor.english import listed
from envdoctor.environment import builds
from envdoctor.environment.installed import Installed
from envdoctor.environment.machine import system_family
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.packages import Need
from envdoctor.evidence.evidence import Evidence
from envdoctor.knowledge.system_libraries import providers_of, this_release
from envdoctor.model.change import Install, Way
from envdoctor.model.hypothesis import Advice, Suggestion

MOST_SERIES_BEHIND = 5  # an older lower bound is only the oldest release that was ever tested
UNSET_LIBRARY_PATH = Advice("Unset LD_LIBRARY_PATH, if it is set", ("unset LD_LIBRARY_PATH",))

_IN_CONDA = re.compile(
    r"(?:(?<!se)conda|miniforge|mambaforge|micromamba)[\w.-]{0,10}[/\\]|[/.]mamba/"
    r"|(?<!\.\d)(?<!\.\d\d)[/\\]envs[/\\]"  # after a version, that is pyenv's folder
)
_UNDER_NIX = re.compile(r"/nix/store/|nix-shell|nix develop|NixOS")
_ON_RPM_SYSTEM = re.compile(r"(?<![\w.])/(?:usr/)?lib64/")


def is_in_conda(evidence: Evidence) -> bool:
    if installed := evidence.files.installed:
        return installed.is_conda
    return bool(_IN_CONDA.search(evidence.run.output))


def is_under_nix(evidence: Evidence) -> bool:
    if installed := evidence.files.installed:
        return installed.python.stdlib.startswith("/nix/store/")
    return bool(_UNDER_NIX.search(evidence.run.output))


def upgrade(evidence: Evidence, name: str, why: str = "") -> Suggestion:
    """Suggest an upgrade. `why` continues the sentence "Upgrade NAME"."""
    installed, summary = evidence.files.installed, f"Upgrade {name}{why}"
    if not installed or not (current := installed.named(name) or installed.conda_package(name)):
        return Install(summary, (name,), way=Way.UPGRADE)
    if current.origin:
        return Advice(f"{summary}, from where it came: {current.origin}", is_the_cure=True)
    return Install(summary, (f"{name}>{builds.public_version(current)}",))


def import_first(package: str) -> Advice:
    summary = f"Import {package} first, before the other packages"
    return Advice(summary, python=(f"import {package}",))


def meeting(need: Need) -> Install:
    summary = f"Install {need.wanted}, as {need.user.name} requires"
    return Install(summary, (need.wanted,), from_conda=need.user.is_conda_record)


def reinstall(distribution: Distribution) -> Install:
    release = f"{distribution.name}=={distribution.version}"
    return Install(f"Reinstall {distribution.name}", (release,), way=Way.REINSTALL)


def rebuild(evidence: Evidence, name: str, why: str) -> Install:
    summary = f"Build {name} from source, {why}"
    if not evidence.files.installed:
        summary += "; if it came from a repository, give that in place of its name"
    return Install(summary, (name,), way=Way.REBUILD, is_the_cure=False)


class Pairing:
    """Two installed distributions, of which the user was built for another release of the other."""

    def __init__(self, user: Distribution, provider: Distribution, installed: Installed) -> None:
        self.user, self.provider = user, provider
        self._requirement = builds.requirement_on(provider, user, installed)
        self._version = builds.as_version(provider.version)
        self._bound = builds.lower_bound(self._requirement) if self._requirement else None

    @property
    def unmet(self) -> str | None:
        """Return what the user requires of the provider, if the installed release is not that."""
        wanted, version = self._requirement, self._version
        if wanted and version and not wanted.specifier.contains(version, prereleases=True):
            return str(wanted)
        return None

    @property
    def older_series(self) -> str | None:
        """Return the series of the user's lower bound, if that is a recent, older one."""
        bound, version = self._bound, self._version
        if not bound or not version or bound.major != version.major:
            return None
        if 0 < version.minor - bound.minor <= MOST_SERIES_BEHIND:
            return builds.series(bound)
        return None

    @property
    def built_for(self) -> str | None:
        """Return, as a requirement, the older releases that the user was likely built for."""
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

    def advice(self, evidence: Evidence) -> Iterator[Suggestion]:
        user, provider = self.user.name, self.provider.name
        if self.unmet:
            yield Install(f"Install {self.unmet}, as {user} requires", (self.unmet,))
        elif self.built_for:
            summary = f"Install {self.built_for}, which {user} was most likely built for"
            yield Install(summary, (self.built_for,))
            yield upgrade(evidence, user, f" to a release for {provider} {self.provider.version}")
        else:
            summary = f"Upgrade {user} and {provider} together"
            yield Install(summary, (user, provider), way=Way.UPGRADE)
            yield rebuild(evidence, user, f"against the {provider} that is installed")


def system_packages(evidence: Evidence, libraries: Sequence[str]) -> list[Suggestion]:
    """Return how to install these on this system, or on several if it is not known."""
    is_here, names = evidence.files.installed is not None, listed(libraries)
    if is_under_nix(evidence):
        summary = (
            f"Nix has no folder of libraries for all programs. Put the package with {names} on "
            "LD_LIBRARY_PATH in your shell.nix or flake, or use nix-ld"
        )
        return [Advice(summary, is_the_cure=True)]
    providers = [providers_of(library, this_release() if is_here else "") for library in libraries]
    apt = list(dict.fromkeys(provider.apt for provider in providers))
    with_apt = f"Install {listed(apt)}, which has {names} on Debian and Ubuntu"
    # dnf, zypper and apk find a package by the library that it provides.
    rpm = [f"{library}()(64bit)" for library in libraries]
    by_library = f"Install the package that provides {names}"
    options = {
        "apt": (with_apt, ["apt-get", "install", *apt]),
        "dnf": (f"{by_library} on Fedora and Red Hat", ["dnf", "install", *rpm]),
        "apk": (f"{by_library} on Alpine", ["apk", "add", *(f"so:{name}" for name in libraries)]),
        "zypper": (f"{by_library} on SUSE", ["zypper", "install", *rpm]),
    }
    sudo = [] if is_here and os.geteuid() == 0 else ["sudo"]
    old = next((provider for provider in providers if provider.only_on), None)
    advice: list[Suggestion] = []
    for manager in _package_managers(evidence):
        summary, words = options[manager]
        command = shlex.join([*sudo, *words])
        if manager == "apt" and any(provider.is_guess for provider in providers):
            summary = f"Look for a system package with {names}; {listed(apt)} is only a guess"
            command = shlex.join(["apt-file", "search", libraries[0]])
        elif manager == "apt" and old:
            summary = f"Only {listed(old.only_on)} has a package with {names}, called {old.apt}"
            advice.append(Advice(f"{summary}; use a build of your package for this system"))
            continue
        advice.append(Advice(summary, (command,), is_the_cure=True))
    packages = tuple(dict.fromkeys(provider.conda for provider in providers))
    if is_in_conda(evidence) and all(packages):
        summary = f"Without root, try conda-forge's {listed(packages)}"
        install = Install(summary, packages, from_conda=True, is_the_cure=False, is_sourced=True)
        advice.insert(1, install)
    return advice


def _package_managers(evidence: Evidence) -> list[str]:
    """Return this system's own, else those that suit the log, likeliest first."""
    if evidence.files.installed and (family := system_family()):
        return [family]
    if "Error loading shared library" in evidence.said:  # musl's wording
        return ["apk"]
    if _ON_RPM_SYSTEM.search(evidence.run.output):
        return ["dnf", "apt"]
    return ["apt", "dnf", "apk"]
