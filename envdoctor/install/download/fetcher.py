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
    """Its methods raise InstallerError, whose message says what went wrong."""

    def __init__(self, installer: Installer, installed: Installed) -> None:
        self.installer, self._installed = installer, installed
        self._stated = provenance(installed)
        self._sources: dict[Distribution, Indexes | InstallerError] = {}

    def source_of(self, distribution: Distribution) -> Indexes:
        self._establish([distribution])
        if isinstance(source := self._sources[distribution], InstallerError):
            raise source
        return source

    def fetch_each(self, wanted: PackageList) -> _Fetched:
        """Return each release without its dependencies, or the reason that it cannot be had."""
        fetched = self._from_first({each: self._named(each, wanted) for each in wanted.packages})
        left = [each for each in wanted.packages if not isinstance(fetched.get(each), Distribution)]
        left = [each for each in left if not each.index and not each.link]
        self._establish(self._installed.named(each.key) for each in left if not each.hashes)
        choices = {}
        for listed in left:
            try:
                choices[listed] = [self._usual_source(listed, wanted)]
            except InstallerError as error:
                fetched[listed] = error
        return fetched | self._from_first(choices)

    def fetch_all(self, wanted: PackageList) -> list[Distribution]:
        """Return each release without its dependencies."""
        return list(self._fetch_all(wanted.packages, wanted).values())

    def fetch_with_dependencies(
        self, wanted: PackageList, dependents: Sequence[Distribution] = ()
    ) -> list[Distribution]:
        """Return all that installing these would add or replace, keeping `dependents` content.

        The installer resolves what may come from the user's usual indexes. The rest is fetched
        beforehand, and then counts as installed.
        """
        unmet = (
            each for each in wanted.packages if not self._installed.satisfies(each.requirement)
        )
        unsourced = (each for each in unmet if not (each.hashes or each.link or each.index))
        self._establish(self._installed.named(each.key) for each in unsourced)  # in one call
        apart = [each for each in wanted.packages if self._is_apart(each, wanted)]
        added = self._fetch_all(apart, wanted)
        for _ in range(MOST_LEVELS):
            if not (more := self._fetch_private_needs(added, wanted)):
                break
            added |= more
        present = self._installed.distributions | added
        # A list with hashes already names every dependency.
        asked = [each for each in wanted.packages if not each.hashes]
        lines = [each.bare_line if each in apart else each.line for each in asked]
        has_extras = any(each.requirement.extras for each in asked)
        is_whole = len(apart) == len(asked) and not (has_extras or dependents or self._unmet(added))
        if not asked or is_whole:
            return list(added.values())
        lines += [dependent.name for dependent in dependents if as_version(dependent.version)]
        keys = {*added, *(each.key for each in asked)}
        beside = (each if each.key in keys else self._content(each) for each in present.values())
        held = [each for each in present.values() if each.key in added or self._is_held(each)]
        constraints = (*wanted.constraints, *(f"{each.name}=={each.version}" for each in held))
        fetch = Fetch(tuple(lines), self._usual(wanted), tuple(beside), constraints)
        resolved = {each.key: each for each in self.installer.fetch(fetch)}
        # The installer may have chosen to replace a package that came from somewhere else.
        self._establish(map(self._installed.named, resolved))
        pins = [_listed(each.requirement) for each in resolved.values()]
        moved = [each for each in pins if self._is_apart(each, PackageList(), is_wanted=True)]
        return list((added | resolved | self._fetch_all(moved, wanted)).values())

    def _content(self, distribution: Distribution) -> Distribution:
        """Return it without the requirements that are unmet already, which nobody asked to mend."""
        installed = self._installed
        unmet = {
            one for one in installed.requirements(distribution) if not installed.satisfies(one)
        }
        if not unmet:
            return distribution
        met = (one for one in installed.requirements(distribution) if one not in unmet)
        return replace(distribution, requires=tuple(map(str, met)))

    def _is_apart(self, listed: Listed, wanted: PackageList, is_wanted: bool = False) -> bool:
        """Return whether it must be fetched, and not by the user's usual settings."""
        if listed.source is Source.WHEEL:  # it may be a new build of the installed version
            return True
        if self._installed.satisfies(listed.requirement) and not is_wanted:
            return False
        if listed.hashes or any(self._named(listed, wanted)):
            return True
        return self._usual_source(listed, wanted) != self._usual(wanted)

    def _is_held(self, distribution: Distribution) -> bool:
        is_private = why_from_no_index(distribution) or self._stated.private_index_of(
            distribution.key
        )
        return bool(is_private and as_version(distribution.version))

    def _named(self, listed: Listed, wanted: PackageList) -> list[Indexes]:
        """Return the places that the list itself, or else the project, gives for a release."""
        if listed.link:
            return [()]
        if listed.index:
            return [self._just(listed.index)]
        if source := self._stated.source_of(listed.key):
            return [source]
        indexes = list(wanted.indexes)
        if not self._installed.named(listed.key):
            indexes += self._stated.indexes
        return [self._just(index) for index in dict.fromkeys(indexes)]

    def _usual_source(self, listed: Listed, wanted: PackageList) -> Indexes:
        present = self._installed.named(listed.key)
        if listed.hashes:  # they keep any namesake out
            return self._usual(wanted)
        if present:
            return self.source_of(present)
        if source := self._stated.source_of(listed.key):
            return source
        if listed.is_locked:
            raise InstallerError("neither its index nor its hash is known")
        return self._usual(wanted)

    def _usual(self, wanted: PackageList) -> Indexes:
        """Return the user's indexes, as a list's own options leave them."""
        if not wanted.indexes and not wanted.replaces_index:
            return ()
        own = self.installer.indexes
        kept = [index for index in own if index.is_flat or not wanted.replaces_index]
        indexes = (*wanted.indexes, *kept) if wanted.replaces_index else (*kept, *wanted.indexes)
        if not indexes:
            raise InstallerError("the list allows no index")
        return tuple(dict.fromkeys(indexes))

    def _just(self, index: Index) -> Indexes:
        """Return the user's own settings if they are as good, since the installer then resolves."""
        own = self.installer.indexes
        if own == (index,) or (index == PYPI and PYPI in own):
            return ()
        if index == PYPI:  # the main index mirrors it, or the user allows no index at all
            return self._just(own[0]) if own and not own[0].is_flat else ()
        return (index,)

    def _establish(self, distributions: Iterable[Distribution | None]) -> None:
        candidates = dict.fromkeys((*self.installer.indexes, *self._stated.indexes))
        unknown: dict[Listed, Distribution] = {}
        for each in distributions:
            if not each or each in self._sources:
                continue
            if reason := why_from_no_index(each):
                self._sources[each] = InstallerError(reason)
            elif index := self._stated.index_of.get(each.key):
                self._sources[each] = self._just(index)
            else:
                self._sources[each] = InstallerError(
                    f"no index has the very {each.name} {each.version} that is installed, so "
                    "where it came from is not known"
                )
                if as_version(each.version):
                    unknown[_listed(each.requirement)] = each
        fetched = self._from_first(
            {listed: [(index,) for index in candidates] for listed in unknown},
            accepts=lambda listed, found: is_same_release(found, unknown[listed]),
        )
        for listed, found in fetched.items():
            if isinstance(found, Distribution):
                self._sources[unknown[listed]] = self._just(found.indexes[0])

    def _fetch_private_needs(
        self, added: Mapping[str, Distribution], wanted: PackageList
    ) -> dict[str, Distribution]:
        """Fetch what these lack and the usual indexes must not give, such as a private helper."""
        known, guessed = [], {}
        for user, listed in self._unmet(added):
            if listed.key in added:
                raise InstallerError("its requirements conflict with others")
            if self._is_apart(listed, PackageList()):
                known.append(listed)
            elif user.indexes and not self._installed.named(listed.key):
                guessed[listed] = [user.indexes]
        beside = self._from_first(guessed).values()
        found = {each.key: each for each in beside if isinstance(each, Distribution)}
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
        fetch = Fetch(tuple(each.line for each in group), indexes, with_dependencies=False)
        try:
            found = {each.key: each for each in self.installer.fetch(fetch)}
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
    """Return these in place of any namesakes. `asked` has the keys of those that were asked for."""
    replaced = list(filter(None, (installed.named(each.name) for each in added)))
    brought = [each for each in added if each.key not in asked and not installed.named(each.name)]
    wanted = [each for each in added if each not in brought]
    install = Install.of_releases(
        [each.requirement for each in wanted],
        [each.requirement for each in brought],
        [each.name for each in removed],
    )
    return Pin(
        replace(install, sources=tuple(each.indexes for each in (*wanted, *brought))),
        added=tuple(each.record for each in added),
        removed=tuple(each.record for each in (*replaced, *removed)),
        commands=installer.commands_for(added) if installer else (),
    )


def _listed(requirement: str) -> Listed:
    return Listed(Requirement(requirement), requirement)
