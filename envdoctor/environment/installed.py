"""What is installed, and which distribution a module or a file belongs to."""

import functools
import os
from collections.abc import Iterator

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from envdoctor.environment.metadata import Distribution, read_conda, read_installed, top_name
from envdoctor.graph import walk
from envdoctor.model.environment import Interpreter


class Installed:
    def __init__(self, python: Interpreter) -> None:
        self.python = python
        self._real_root = functools.cache(os.path.realpath)
        self._required_keys = functools.cache(self._read_required_keys)
        self.distributions: dict[str, Distribution] = {}
        for distribution in read_installed(python):
            self.distributions.setdefault(distribution.key, distribution)

    def named(self, name: str) -> Distribution | None:
        return self.distributions.get(canonicalize_name(name))

    def providing(self, module: str) -> list[Distribution]:
        """Return the distributions that hold this module or, for a namespace, modules inside it."""
        return [
            distribution
            for distribution in self._by_top_level.get(module.partition(".")[0], [])
            if any(_related(module, package) for package in distribution.packages)
        ]

    def owner(self, path: str) -> Distribution | None:
        if found := self._native.get(path):
            return found
        if relative := self._relative(path):
            top = self._by_top_level.get(top_name(relative), [])
            return next((candidate for candidate in top if relative in candidate.files), None)
        return None

    def package_of(self, path: str) -> str | None:
        """Return the name of a file's distribution, or of the package whose folder holds it."""
        if owner := self.owner(path):
            return owner.name
        if top := self.top_level(path):
            return os.path.basename(top).partition(".")[0]
        return None

    def top_level(self, path: str) -> str | None:
        """Return the file or folder, directly on the search path, that holds this file."""
        relative = self._relative(path)
        if not relative or self.python.is_own(path):
            return None
        return path.removesuffix(relative) + relative.partition("/")[0]

    def listing(self, path: str) -> Iterator[tuple[Distribution, str]]:
        """Yield each package whose metadata lists this file, with the hash that it gives."""
        for package in self.everything:
            file = path.removeprefix(self._real_root(package.root) + "/")
            if file in package.files:
                yield package, package.files[file]

    def conda_package(self, name: str) -> Distribution | None:
        """Find conda's record by its own name, or by that of the distribution that it holds."""
        for package in self.everything:
            if package.is_conda_record and package.name == name:
                return package
        distribution = self.named(name)
        if not distribution or distribution.installer != "conda":
            return None
        paths = (distribution.path(file) for file in distribution.files if file.endswith(".py"))
        for package, _ in self.listing(next(paths, "")):
            if package.is_conda_record:
                return package
        return None

    @property
    def is_conda(self) -> bool:
        return any(package.is_conda_record for package in self.everything)

    def required_by(self, distribution: Distribution) -> list[Distribution]:
        others = self.distributions.values()
        return [other for other in others if distribution.key in self._required_keys(other)]

    def all_required(self, distribution: Distribution) -> set[str]:
        """Return the keys of all that it requires, directly or through others."""

        def requirements_of(key: str) -> set[str]:
            requirer = self.named(key)
            return self._required_keys(requirer) if requirer else set()

        return walk(self._required_keys(distribution), requirements_of) - {distribution.key}

    def files_named(self, name: str) -> list[str]:
        return [path for path in self._by_file_name.get(name, []) if os.path.exists(path)]

    def listing_name(self, name: str) -> Distribution | None:
        """Return the package that lists a library of this name, even if the file is gone."""
        paths = self._by_file_name.get(name)
        return self.owner(os.path.realpath(paths[0])) if paths else None

    def other_version_of(self, name: str) -> str | None:
        """Return a library whose name differs from this one only in its version."""
        prefix = name.partition(".so")[0] + ".so."
        others = sorted((file for file in self._by_file_name if file.startswith(prefix)), key=len)
        return next((path for other in others for path in self.files_named(other)), None)

    def requirements(self, distribution: Distribution) -> Iterator[Requirement]:
        """Yield its requirements that apply to this interpreter, without extras."""
        for text in distribution.requires:
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                continue
            if holds(requirement.marker, self.python.version):
                yield requirement

    def satisfies(self, requirement: Requirement) -> bool:
        found = self.named(requirement.name)
        return bool(found and is_allowed(found.version, requirement))

    def _read_required_keys(self, distribution: Distribution) -> set[str]:
        return {canonicalize_name(needed.name) for needed in self.requirements(distribution)}

    def _relative(self, path: str) -> str | None:
        roots = [root for root in self._roots if path.startswith(root + "/")]
        if not roots:
            return None
        return path.removeprefix(max(roots, key=len) + "/")

    @functools.cached_property
    def _roots(self) -> set[str]:
        # The first entry is the working folder, which may be the home of everything.
        roots = {*self.python.search_path[1:], *(d.root for d in self.distributions.values())}
        return roots | {os.path.realpath(root) for root in roots}

    @functools.cached_property
    def _by_top_level(self) -> dict[str, list[Distribution]]:
        index: dict[str, list[Distribution]] = {}
        for distribution in self.distributions.values():
            for top in set(map(top_name, distribution.files)):
                index.setdefault(top, []).append(distribution)
        return index

    @functools.cached_property
    def everything(self) -> list[Distribution]:
        """List conda's packages, and then Python's."""
        return [*read_conda(self.python.prefix), *self.distributions.values()]

    @functools.cached_property
    def _native(self) -> dict[str, Distribution]:
        return {path: package for package in self.everything for path in package.native_paths}

    @functools.cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for package in self.everything:
            for file in package.native_files:
                index.setdefault(os.path.basename(file), []).append(
                    os.path.join(package.root, file)
                )
        return index


def holds(marker: Marker | None, python_version: str) -> bool:
    """Return whether the marker holds on this machine, for this Python and with no extra."""
    minor = ".".join(python_version.split(".")[:2])
    facts = {"python_version": minor, "python_full_version": python_version, "extra": ""}
    try:
        return not marker or marker.evaluate(facts)
    except (ValueError, KeyError):  # such as `platform_release ~= "6"`, or a name that is unknown
        return False


def is_allowed(version: str, requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(version, prereleases=True)
    except InvalidVersion:
        return not requirement.specifier


def _related(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.") or package.startswith(f"{module}.")
