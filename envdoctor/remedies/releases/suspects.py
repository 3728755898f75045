"""Which installed packages a failure points at, and which installs its evidence names."""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.environment.builds import as_version
from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.packages import Packages
from envdoctor.evidence.own_error import frames_in_packages, is_in_an_import
from envdoctor.install.managers.manager import name_in, release_in
from envdoctor.mechanisms import api_mismatch
from envdoctor.model.change import Install, Way
from envdoctor.remedies.propose import suggestions
from envdoctor.source.names import imported_in, names_in

MOST_BLAMED = 4


class Suspects:
    def __init__(
        self, diagnosis: Diagnosis, installed: Installed, earlier: "Suspects | None" = None
    ) -> None:
        """Read a diagnosis. `earlier` are the suspects of the failure that stood in front of it."""
        self._diagnosis, self._evidence = diagnosis, diagnosis.evidence
        self.packages, self._earlier = Packages(installed), earlier
        changes = (change for candidate in suggestions(diagnosis) for change in candidate.changes)
        self._suggested = [change for change in changes if isinstance(change, Install)]

    @functools.cached_property
    def blamed(self) -> list[Distribution]:
        """Return those that the cause names, those in which it failed, and those imported."""
        hypotheses = [part.hypothesis for part in (self._diagnosis, *self._diagnosis.others)]
        evidence = self._evidence
        names = [name for cause in hypotheses for name in (cause.blame, *cause.involved) if name]
        paths = [raised.path or "" for raised in evidence.raised]
        paths += [frame.file for frame in (*evidence.frames, *frames_in_packages(evidence))]
        found = [*self._named(names), *self._owners(paths)]
        if not found or not evidence.alone or not evidence.run.exception:
            lines = reversed(self._diagnosis.lines)
            modules = (module for line in lines for module in names_in(line).imports)
            found += [package for module in modules for package in self.packages.providing(module)]
        if self._earlier:
            found += self._named(package.name for package in self._earlier.blamed)
        return [package for package in dict.fromkeys(found) if as_version(package.version)][
            :MOST_BLAMED
        ]

    @property
    def named(self) -> list[Install]:
        """Return what the cause or the table says to install, where that says which release.

        The user's own settings are asked before an index that the advice names.
        """
        exact = (install for install in self._suggested if not _is_vague(install))
        both_ways = (way for install in exact for way in (replace(install, sources=()), install))
        return list(dict.fromkeys(both_ways))

    @property
    def unmet(self) -> list[Install]:
        """Return what the blamed packages and their dependencies require, and lack."""
        users = list(self.blamed)
        for package in self.blamed:
            users += self.packages.dependencies(package)
        needs = [need for user in dict.fromkeys(users) for need in self.packages.needs(user)]
        needs += [need for host in self.blamed for need in self.packages.plugins(host)]
        wanted: dict[tuple[str, bool], list[str]] = {}
        for need in needs:
            if not need.is_met:
                key = need.requirement.name, need.user.is_conda_record
                wanted.setdefault(key, []).extend(map(str, need.requirement.specifier))
        installs = []
        for (name, is_conda), bounds in wanted.items():
            line = name + ",".join(sorted(set(bounds)))
            installs.append(Install(line, (line,), from_conda=is_conda))
        return installs

    @property
    def to_upgrade(self) -> list[Distribution]:
        vague = (install for install in self._suggested if _is_vague(install))
        advised = self._named(name_in(line) for install in vague for line in install.add)
        return [
            package
            for package in dict.fromkeys((*advised, *self.blamed))
            if as_version(package.version)
        ]

    @property
    def to_downgrade(self) -> list[Distribution]:
        """Return the packages whose older releases are worth trying, likeliest first.

        An older release of what the program itself called may only hide the program's error.
        """
        likely = (other for package in self.blamed for other in self.around(package)[:1])
        found = list(dict.fromkeys((*likely, *self.blamed)))
        called = self._owners(frame.file for frame in frames_in_packages(self._evidence))[-1:]
        if self._evidence.is_ordinary and not is_in_an_import(self._evidence):
            return [package for package in found if package not in called]
        return found

    def around(self, package: Distribution) -> list[Distribution]:
        """Return those whose other releases may suit the package, likeliest first."""
        direct = self.packages.direct_dependencies(package)
        users = {package, *self.packages.dependents([package])}
        pointed_at = [*self._mentioned, *self.blamed, *self._imported_where_it_failed]
        undeclared = (other for other in pointed_at if other not in users)
        found = dict.fromkeys((*self.packages.dependencies(package), *undeclared))
        cause = self._diagnosis.hypothesis
        if cause.mechanism is api_mismatch.MECHANISM and self._diagnosis.is_evident:
            involved = self._named(cause.involved)
            found = dict.fromkeys(other for other in found if other in involved)
        loaded = self._owners(self._evidence.libraries)

        def unlikeliness(other: Distribution) -> tuple[int, ...]:
            mentioned = (*self._mentioned, other).index(other)
            clues = (self.blamed, self._imported_where_it_failed, loaded, direct)
            return mentioned, *(other not in clue for clue in clues), not other.native_files

        return sorted((other for other in found if as_version(other.version)), key=unlikeliness)

    @functools.cached_property
    def _mentioned(self) -> list[Distribution]:
        """Return those of which the error names a library, file or module, plainest sign first."""
        evidence, installed = self._evidence, self.packages.installed
        text = "\n".join(raised.message for raised in evidence.raised)
        paths = re.findall(r"/[^\s:'\")]+", text)
        if evidence.missing_file and (other := installed.other_version_of(evidence.missing_file)):
            paths.insert(0, os.path.realpath(other))
        names = re.findall(r"(?<![\w/.-])[A-Za-z_]\w+", text)
        found = (package for name in names for package in self.packages.providing(name))
        return list(dict.fromkeys((*self._owners(paths), *found)))

    @functools.cached_property
    def _imported_where_it_failed(self) -> list[Distribution]:
        frame = next(frames_in_packages(self._evidence), None)
        modules = imported_in(frame.file) if frame else ()
        return [package for module in modules for package in self.packages.providing(module)]

    def _named(self, names: Iterable[str]) -> list[Distribution]:
        return list(filter(None, map(self.packages.named, names)))

    def _owners(self, paths: Iterable[str]) -> Sequence[Distribution]:
        owners = filter(None, map(self.packages.installed.owner, paths))
        return list(dict.fromkeys(map(self.packages.of, owners)))


def _is_vague(install: Install) -> bool:
    """Return whether it only says to take something newer, or to build from source."""
    is_upgrade = any(re.match(r">[^=]", release_in(requirement)) for requirement in install.add)
    return is_upgrade or install.way in (Way.UPGRADE, Way.REBUILD)
