"""Fetch releases, each only from where its package came from.

That is the index which a lock file or the project names for it. Where none does, it is the first
index whose wheel of the installed version has the very files that are installed.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.environment.builds import as_version
from envdoctor.environment.installed import Installed, is_allowed
from envdoctor.environment.metadata import Distribution
from envdoctor.install.download.installer import Fetch, Installer
from envdoctor.install.errors import InstallerError
from envdoctor.install.lists.model import Listed, PackageList, Source
from envdoctor.install.provenance import is_same_release, provenance, why_from_no_index
from envdoctor.model.change import Install, Pin
from envdoctor.model.index import PYPI, Index, Indexes

MOST_LEVELS = 10  # of private packages that require one another

_Choices = Mapping[Listed, Sequence[Indexes]]  # where to look for each, in turn
_Fetched = dict[Listed, Distribution | InstallerError]


class Fetcher:
    """Chooses the index for each release, and has it fetched. Its methods raise InstallerError."""

    def __init__(self, installer: Installer, installed: Installed) -> None:
        self.installer, self._installed = installer, installed
        self._stated = provenance(installed)
        self._sources: dict[Distribution, Indexes | InstallerError] = {}

    def source_of(self, distribution: Distribution) -> Indexes:
        self._find_sources([distribution])
        if isinstance(source := self._sources[distribution], InstallerError):
            raise source
        return source

    def fetch_each(self, wanted: PackageList) -> _Fetched:
        """Return each release without its dependencies, or the reason that it cannot be had."""
        named = {listed: self._named_sources(listed, wanted) for listed in wanted.packages}
        fetched = self._from_first(named)
        left = [
            listed
            for listed in wanted.packages
            if not (isinstance(fetched.get(listed), Distribution) or listed.index or listed.link)
        ]
        self._find_sources(
            self._installed.named(listed.key) for listed in left if not listed.hashes
        )
        choices = {}
        for listed in left:
            try:
                choices[listed] = [self._usual_source(listed, wanted)]
            except InstallerError as error:
                fetched[listed] = error
        return fetched | self._from_first(choices)

    def fetch_all(self, wanted: PackageList) -> list[Distribution]:
        """Return each release without its dependencies, and raise if any cannot be had."""
        return list(self._fetch_all(wanted.packages, wanted).values())

    def fetch_with_dependencies(
        self, wanted: PackageList, followers: Sequence[Distribution] = ()
    ) -> list[Distribution]:
        """Return all that installing these would add or replace.

        `followers` are installed packages that move too if they must. The installer resolves what
        may come from the user's usual indexes. The rest is fetched beforehand, and then counts as
        installed.
        """
        installed = self._installed
        self._find_sources(  # all in one call of the installer
            installed.named(listed.key)
            for listed in wanted.packages
            if not installed.satisfies(listed.requirement)
            and not (listed.hashes or listed.link or listed.index)
        )
        apart = [listed for listed in wanted.packages if self._needs_own_fetch(listed, wanted)]
        added = self._fetch_all(apart, wanted)
        for _ in range(MOST_LEVELS):
            if not (more := self._fetch_private_needs(added, wanted)):
                break
            added |= more
        # A list with hashes already names every dependency.
        asked = [listed for listed in wanted.packages if not listed.hashes]
        has_extras = any(listed.requirement.extras for listed in asked)
        is_whole = len(apart) == len(asked) and not (has_extras or followers or self._unmet(added))
        if not asked or is_whole:
            return list(added.values())
        lines = [listed.bare_line if listed in apart else listed.line for listed in asked]
        lines += [follower.name for follower in followers if as_version(follower.version)]
        resolved = self._resolve(lines, {listed.key for listed in asked}, added, wanted)
        return list((added | resolved).values())

    def _resolve(
        self,
        lines: Sequence[str],
        asked: Collection[str],
        added: dict[str, Distribution],
        wanted: PackageList,
    ) -> dict[str, Distribution]:
        """Have the installer resolve the lines, beside what is installed or already `added`."""
        beside, constraints = [], list(wanted.constraints)
        for key, present in (self._installed.distributions | added).items():
            beside.append(present if key in added or key in asked else self._without_unmet(present))
            if key in added or self._must_stay(present):
                constraints.append(f"{present.name}=={present.version}")
        fetch = Fetch(tuple(lines), self._usual_indexes(wanted), tuple(beside), tuple(constraints))
        resolved = {release.key: release for release in self.installer.fetch(fetch)}
        # The installer may have chosen to replace a package that came from somewhere else.
        self._find_sources(map(self._installed.named, resolved))
        pins = [_listed(release.requirement) for release in resolved.values()]
        moved = [pin for pin in pins if self._needs_own_fetch(pin, PackageList(), is_wanted=True)]
        return resolved | self._fetch_all(moved, wanted)

    def _without_unmet(self, distribution: Distribution) -> Distribution:
        """Return it without the requirements that are unmet already, which nobody asked to mend."""
        requirements = list(self._installed.requirements(distribution))
        met = list(filter(self._installed.satisfies, requirements))
        if len(met) == len(requirements):
            return distribution
        return replace(distribution, requires=tuple(map(str, met)))

    def _needs_own_fetch(
        self, listed: Listed, wanted: PackageList, is_wanted: bool = False
    ) -> bool:
        """Return whether it must be fetched by itself, and not from the user's usual indexes."""
        if listed.source is Source.WHEEL:  # it may be a new build of the installed version
            return True
        if self._installed.satisfies(listed.requirement) and not is_wanted:
            return False
        if listed.hashes or any(self._named_sources(listed, wanted)):
            return True
        return self._usual_source(listed, wanted) != self._usual_indexes(wanted)

    def _must_stay(self, distribution: Distribution) -> bool:
        """Return whether it is private, so that the usual indexes must not replace it."""
        is_private = why_from_no_index(distribution) or self._stated.source_of(distribution.key)
        return bool(is_private and as_version(distribution.version))

    def _named_sources(self, listed: Listed, wanted: PackageList) -> list[Indexes]:
        """Return the places that the list itself, or else the project, gives for a release."""
        if listed.link:
            return [()]
        if listed.index:
            return [self._only(listed.index)]
        if source := self._stated.source_of(listed.key):
            return [source]
        indexes = list(wanted.indexes)
        if not self._installed.named(listed.key):
            indexes += self._stated.indexes
        return [self._only(index) for index in dict.fromkeys(indexes)]

    def _usual_source(self, listed: Listed, wanted: PackageList) -> Indexes:
        present = self._installed.named(listed.key)
        if listed.hashes:  # they keep any namesake out
            return self._usual_indexes(wanted)
        if present:
            return self.source_of(present)
        if source := self._stated.source_of(listed.key):
            return source
        if listed.is_locked:
            raise InstallerError("neither its index nor its hash is known")
        return self._usual_indexes(wanted)

    def _usual_indexes(self, wanted: PackageList) -> Indexes:
        """Return the user's indexes, as a list's own options leave them."""
        if not wanted.indexes and not wanted.replaces_index:
            return ()
        own = self.installer.indexes
        kept = [index for index in own if index.is_flat or not wanted.replaces_index]
        indexes = (*wanted.indexes, *kept) if wanted.replaces_index else (*kept, *wanted.indexes)
        if not indexes:
            raise InstallerError("the list allows no index")
        return tuple(dict.fromkeys(indexes))

    def _only(self, index: Index) -> Indexes:
        """Return the choice of this index alone, or none if the user's own settings are as good."""
        own = self.installer.indexes
        if own == (index,) or (index == PYPI and PYPI in own):
            return ()
        if index == PYPI:  # the main index mirrors it, or the user allows no index at all
            return self._only(own[0]) if own and not own[0].is_flat else ()
        return (index,)

    def _find_sources(self, distributions: Iterable[Distribution | None]) -> None:
        """Work out and remember the index from which each of these installed packages came."""
        candidates = dict.fromkeys((*self.installer.indexes, *self._stated.indexes))
        unknown: dict[Listed, Distribution] = {}
        for package in distributions:
            if not package or package in self._sources:
                continue
            if reason := why_from_no_index(package):
                self._sources[package] = InstallerError(reason)
            elif index := self._stated.index_of.get(package.key):
                self._sources[package] = self._only(index)
            else:
                self._sources[package] = InstallerError(
                    f"no index has the very {package.name} {package.version} that is installed, so "
                    "where it came from is not known"
                )
                if as_version(package.version):
                    unknown[_listed(package.requirement)] = package
        fetched = self._from_first(
            {listed: [(index,) for index in candidates] for listed in unknown},
            accepts=lambda listed, found: is_same_release(found, unknown[listed]),
        )
        for listed, found in fetched.items():
            if isinstance(found, Distribution):
                self._sources[unknown[listed]] = self._only(found.indexes[0])

    def _fetch_private_needs(
        self, added: Mapping[str, Distribution], wanted: PackageList
    ) -> dict[str, Distribution]:
        """Fetch what these lack and the usual indexes must not give, such as a private helper."""
        known, guessed = [], {}
        for user, listed in self._unmet(added):
            if listed.key in added:
                raise InstallerError("its requirements conflict with others")
            if self._needs_own_fetch(listed, PackageList()):
                known.append(listed)
            elif user.indexes and not self._installed.named(listed.key):
                guessed[listed] = [user.indexes]
        beside = self._from_first(guessed).values()
        found = {release.key: release for release in beside if isinstance(release, Distribution)}
        return found | self._fetch_all(known, wanted)

    def _unmet(self, added: Mapping[str, Distribution]) -> list[tuple[Distribution, Listed]]:
        present, unmet = {**self._installed.distributions, **added}, []
        for user in added.values():
            for requirement in self._installed.requirements(user):
                found = present.get(canonicalize_name(requirement.name))
                if not found or not is_allowed(found.version, requirement):
                    unmet.append((user, Listed(requirement, user.name)))
        return unmet

    def _fetch_all(
        self, packages: Sequence[Listed], wanted: PackageList
    ) -> dict[str, Distribution]:
        found = {}
        for listed, result in self.fetch_each(replace(wanted, packages=tuple(packages))).items():
            if isinstance(result, InstallerError):
                raise result
            found[listed.key] = result
        return found

    def _from_first(
        self,
        choices: _Choices,
        accepts: Callable[[Listed, Distribution], bool] = lambda *_: True,
    ) -> _Fetched:
        """Take each release from the first of its places that has it."""
        fetched: _Fetched = {}
        for turn in range(max(map(len, choices.values()), default=0)):
            # An installer takes hashes for all its packages or for none.
            groups: dict[tuple[Indexes, bool], list[Listed]] = {}
            for listed, places in choices.items():
                if turn < len(places) and not isinstance(fetched.get(listed), Distribution):
                    groups.setdefault((places[turn], bool(listed.hashes)), []).append(listed)
            for (indexes, _), group in groups.items():
                for listed, result in self._in_halves(group, indexes).items():
                    if isinstance(result, InstallerError) or accepts(listed, result):
                        fetched[listed] = result
        return fetched

    def _in_halves(self, group: Sequence[Listed], indexes: Indexes) -> _Fetched:
        """Fetch all at once if that works, so that one missing wheel does not cost the others."""
        fetch = Fetch(tuple(listed.line for listed in group), indexes, with_dependencies=False)
        try:
            found = {release.key: release for release in self.installer.fetch(fetch)}
            return {listed: found[listed.key] for listed in group}
        except InstallerError as error:
            if error.is_about_index:
                raise
            if len(group) == 1:
                return {group[0]: error}
        half = len(group) // 2
        return self._in_halves(group[:half], indexes) | self._in_halves(group[half:], indexes)


def pin_of(
    added: Sequence[Distribution],
    installed: Installed,
    installer: Installer | None = None,
    removed: Sequence[Distribution] = (),
    asked: Collection[str] = (),
) -> Pin:
    """Return the pin that puts `added` in place of any namesakes. `asked` holds keys."""
    replaced = list(filter(None, (installed.named(release.name) for release in added)))
    brought = [
        release
        for release in added
        if release.key not in asked and not installed.named(release.name)
    ]
    wanted = [release for release in added if release not in brought]
    install = Install.of_releases(
        [release.requirement for release in wanted],
        [release.requirement for release in brought],
        [release.name for release in removed],
    )
    return Pin(
        replace(install, sources=tuple(release.indexes for release in (*wanted, *brought))),
        added=tuple(release.record for release in added),
        removed=tuple(release.record for release in (*replaced, *removed)),
        commands=installer.commands_for(added) if installer else (),
    )


def _listed(requirement: str) -> Listed:
    return Listed(Requirement(requirement), requirement)
