"""Which installed package needs which, with conda's and Python's in one graph.

A package is what an installer can replace: conda's record where conda installed it, and otherwise
the distribution.
"""

import contextlib
import functools
import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from envdoctor.environment.installed import Installed, is_allowed
from envdoctor.environment.metadata import Distribution
from envdoctor.graph import leading_to, reachable

_PYTHON_ITSELF = ("python", "python_abi")


class Need(NamedTuple):
    user: Distribution
    requirement: Requirement
    provider: Distribution | None  # that is installed under that name

    @property
    def is_met(self) -> bool:
        return self.provider is not None and is_allowed(self.provider.version, self.requirement)

    @property
    def wanted(self) -> str:
        return f"{self.requirement.name}{self.requirement.specifier}"

    def __str__(self) -> str:
        state = "that is not installed"
        if self.provider:
            state = f"{self.provider.name} {self.provider.version} is installed"
        return f"{self.user.name} {self.user.version} requires {self.wanted}, and {state}"


class Packages:
    def __init__(self, installed: Installed) -> None:
        self.installed = installed
        records = [record for record in installed.everything if record.is_conda_record]
        self._of_conda = {record.name: record for record in records}
        self._holders = {folder: record for record in records for folder in record.held}

    def of(self, distribution: Distribution) -> Distribution:
        """Return the package that the distribution came in."""
        if distribution.installer not in ("conda", "unknown"):
            return distribution
        return self._holders.get(os.path.basename(distribution.record), distribution)

    def named(self, name: str, is_conda_name: bool = False) -> Distribution | None:
        if not is_conda_name and (distribution := self.installed.named(name)):
            return self.of(distribution)
        return self._of_conda.get(name)

    def providing(self, module: str) -> list[Distribution]:
        return [self.of(distribution) for distribution in self.installed.providing(module)]

    def distributions_in(self, package: Distribution) -> list[Distribution]:
        if not package.is_conda_record:
            return [package]
        return list(filter(None, map(self.installed.named, package.held.values())))

    def needs(self, package: Distribution) -> Iterator[Need]:
        """Yield what it requires, apart from extras and from Python itself."""
        for requirement in self.installed.requirements(package):
            if requirement.name not in _PYTHON_ITSELF:
                provider = self.named(requirement.name, package.is_conda_record)
                yield Need(package, requirement, provider)

    def plugins(self, host: Distribution) -> Iterator[Need]:
        """Yield the installed packages that one of its extras ties to its own version."""
        own_version = rf"[=<~]=\s*{re.escape(host.version.partition('+')[0])}(?![\d.])"
        for text in host.requires:
            if "extra" in text and re.search(own_version, text):
                with contextlib.suppress(InvalidRequirement):
                    if plugin := self.named(Requirement(text).name):
                        yield Need(host, Requirement(text), plugin)

    def direct_dependencies(self, package: Distribution) -> list[Distribution]:
        """Return those that it requires, and then any of its extras that are installed."""
        extras = []
        for text in () if package.is_conda_record else package.requires:
            with contextlib.suppress(InvalidRequirement):
                extras.append(self.named(Requirement(text).name))
        found = dict.fromkeys((*self._edges.get(package, ()), *filter(None, extras)))
        return [other for other in found if other is not package]

    def dependencies(self, package: Distribution) -> list[Distribution]:
        """Return the direct ones, and then all that those require."""
        direct = self.direct_dependencies(package)
        return [*direct, *(other for other in self.needed_by(direct) if other != package)]

    def dependents(self, packages: Collection[Distribution]) -> list[Distribution]:
        """Return all that require one of these, directly or through others."""
        found = leading_to(packages, self._edges).difference(packages)
        return sorted(found, key=lambda package: package.name)

    def needed_by(self, packages: Collection[Distribution]) -> list[Distribution]:
        """Return all that one of these requires, directly or through others."""
        found = reachable(packages, self._edges).difference(packages)
        return sorted(found, key=lambda package: package.name)

    @functools.cached_property
    def all(self) -> list[Distribution]:
        packages = dict.fromkeys(map(self.of, self.installed.everything))
        return [package for package in packages if package.name not in _PYTHON_ITSELF]

    @functools.cached_property
    def _edges(self) -> dict[Distribution, list[Distribution]]:
        return {
            package: [need.provider for need in self.needs(package) if need.provider]
            for package in self.all
        }
