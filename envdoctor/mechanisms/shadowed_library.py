"""Two files have one name, and the loader uses whichever it met first."""

import functools
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf.names import has_hash, short_symbol, stem
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import is_glibc, is_the_systems
from envdoctor.evidence.loader_errors import Unresolved
from envdoctor.evidence.shadows import Shadow, missing_from, needs, passed_over
from envdoctor.knowledge.system_libraries import providers_of
from envdoctor.mechanisms.shared import advice, changes
from envdoctor.mechanisms.shared.phrases import branch, loader_of, swallowed_note
from envdoctor.model.change import Change, Install, Way
from envdoctor.model.hypothesis import (
    CERTAIN,
    FAINT,
    LIKELY,
    POSSIBLE,
    VERY_LIKELY,
    VERY_STRONG,
    Advice,
    Concern,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
    Suggestion,
)
from envdoctor.model.trial import Lookup

MECHANISM = Mechanism("shadowed-library", is_clash=True)
LOADER_MISSED_IT = Sign("the loader missed what only the displaced file has", CERTAIN)
MISSED_QUIETLY = Sign("so it did in a load whose error was swallowed", VERY_STRONG)
CROSSED_COPIES = Sign("the two files are linked to different copies of a third", VERY_LIKELY)
LACKS_A_SYMBOL = Sign("the winner lacks something that its user needs", LIKELY)
OTHER_NEEDS = Sign("the two files are linked to different libraries", POSSIBLE)
OTHER_BUILD = Sign("the two files are different builds", FAINT)
ON_THE_STACK = Sign("the winner or one of its users is on the stack", FAINT)
VERSION_NOT_FOUND = Sign("the loader named a file that lacks a version", VERY_STRONG)
MOST_SYMBOLS = 20


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    shadows, error = list(evidence.shadows), evidence.unresolved
    if error and evidence.alone and not evidence.overwrite:
        shadows += passed_over(evidence, error)
    for shadow in shadows:
        yield _ShadowedName(evidence, shadow).hypothesis()
    is_log = not evidence.files.installed
    if is_log and error and error.version and error.provider and not is_glibc(error.provider):
        yield Hypothesis(
            MECHANISM,
            _OlderFile(evidence, error),
            (VERSION_NOT_FOUND,),
            involved=(evidence.files.who(error.provider), evidence.files.who(error.user)),
            libraries=tuple(filter(None, (error.provider, error.user))),
            symbols=(str(error),),
        )


@dataclass(frozen=True)
class _ShadowedName:
    evidence: Evidence
    shadow: Shadow

    def hypothesis(self) -> Hypothesis:
        shadow, sign = self.shadow, self._main_sign()
        libraries = [shadow.winner, shadow.displaced, self.user]
        if self.load:
            libraries.append(self.load.requester)
        signs = [sign]
        if self._stack & {*self.evidence.dependencies(shadow.winner), *shadow.users}:
            signs.append(ON_THE_STACK)
        return Hypothesis(
            MECHANISM,
            self,
            tuple(signs),
            tuple(self._changes()),
            involved=self.involved,
            libraries=tuple(libraries),
            symbols=tuple(symbol for _, symbol in self.missing[:MOST_SYMBOLS]),
            blame=None if self._is_caused_by_setup else self.blame,
            difference=shadow.difference,
            concern=Concern.SUBSTITUTED if sign is OTHER_BUILD else Concern.HARMFUL,
        )

    @functools.cached_property
    def missing(self) -> list[tuple[str, str]]:
        """Return each user and what it misses in the winner, the loader's own complaint first."""
        missing = missing_from(self.evidence.files, self.shadow)
        if error := self.evidence.unresolved:
            user, symbol = os.path.realpath(error.user), str(error)
            missing.sort(key=lambda pair: (pair != (user, symbol), pair[1] != symbol))
        return missing

    @property
    def user(self) -> str:
        if self.missing:
            return self.missing[0][0]
        return max(self.shadow.users, key=lambda path: path in self._stack)

    @functools.cached_property
    def load(self) -> Lookup | None:
        return self.evidence.load_of(self.shadow.winner)

    @functools.cached_property
    def crossed_copies(self) -> tuple[str, str] | None:
        """Return the names by which the two files need different copies of a third library.

        Each wheel's copy of one build may be patched to call its own copy of another library.
        """
        for theirs in sorted(self._winner_needs - self._displaced_needs):
            for ours in sorted(self._displaced_needs - self._winner_needs):
                if stem(theirs) == stem(ours):
                    return theirs, ours
        return None

    @property
    def blame(self) -> str | None:
        package_of = self.evidence.files.package_of
        if self.load and self.evidence.files.is_shared(self.shadow.displaced):
            return package_of(self.shadow.winner) or package_of(self.load.requester)
        return package_of(self.shadow.winner) or package_of(self.shadow.displaced)

    @property
    def involved(self) -> tuple[str, str]:
        files, winner = self.evidence.files, self.shadow.winner
        first_loader = files.package_of(self.load.requester) if self.load else None
        return files.package_of(winner) or first_loader or files.who(winner), files.who(self.user)

    @functools.cached_property
    def _winner_needs(self) -> set[str]:
        return needs(self.evidence.files, self.shadow.winner)

    @functools.cached_property
    def _displaced_needs(self) -> set[str]:
        return needs(self.evidence.files, self.shadow.displaced)

    @property
    def _stack(self) -> set[str]:
        return {frame.file for frame in self.evidence.frames}

    def _main_sign(self) -> Sign:
        if self.missing and self.missing[0][1] == str(self.evidence.unresolved):
            return MISSED_QUIETLY if self.evidence.swallowed else LOADER_MISSED_IT
        if self.missing:
            return LACKS_A_SYMBOL
        if self.crossed_copies:
            return CROSSED_COPIES
        if self._winner_needs != self._displaced_needs:
            return OTHER_NEEDS
        return OTHER_BUILD

    def _changes(self) -> Iterator[Change]:
        evidence, files = self.evidence, self.evidence.files
        if self.load and self._is_found_by_variable:
            yield changes.without_folders(evidence, "LD_LIBRARY_PATH", self.load.searched[-1:])
        yield from changes.load_first(evidence, self.shadow.displaced)
        twin = evidence.twins.get(evidence.line(self.shadow.line) or "")
        if self.crossed_copies and twin:
            # With the system's instance in the global scope, the winner's calls go there too. To do
            # that with a wheel's private instance would mix two packages' versions of it.
            _, expected = self.crossed_copies
            for path in twin.libraries:
                if files.name(path) == expected and not files.package_of(path):
                    yield from changes.load_first(evidence, path, globally=True)

    def describe(self, proof: Proof | None) -> Description:
        evidence, shadow, describe = self.evidence, self.shadow, self.evidence.files.describe
        arrival = f"{loader_of(evidence, shadow.winner)} loads {describe(shadow.winner)}"
        if self.load:
            arrival += f" (found by {self.load.rule})"
        leaves = [f"gets that file, not {describe(shadow.displaced)}"]
        leaves += [f"{short_symbol(symbol)} is missing" for _, symbol in self.missing[:1]]
        who, owner = evidence.files.who, evidence.files.package_of(shadow.winner)
        whose = f"{owner}'s" if owner else "another"
        return Description(
            f"{arrival}. The loader keeps one library for each name, so {describe(self.user)} gets "
            f"that file in place of {describe(shadow.displaced)}. {self._why_it_breaks()}"
            f"{swallowed_note(evidence)}",
            (
                branch(evidence, shadow.winner, f"takes the name {shadow.name}"),
                branch(evidence, self.user, *leaves, line=shadow.line),
            ),
            tuple(self._advice()),
            self._lasting_fix(),
            headline=f"{who(self.user)} gets {whose} {stem(shadow.winner)} in place of its own",
        )

    @property
    def _is_found_by_variable(self) -> bool:
        return self.load is not None and self.load.rule == "LD_LIBRARY_PATH"

    @property
    def _is_caused_by_setup(self) -> bool:
        """Return whether a variable or the environment's own old library is at fault."""
        return self._is_found_by_variable or self.evidence.files.is_shared(self.shadow.winner)

    def _advice(self) -> Iterator[Suggestion]:
        files, winner = self.evidence.files, self.shadow.winner
        if self.missing and files.is_shared(winner) and not self._is_found_by_variable:
            why = f", whose {self.shadow.name} is too old"
            yield advice.upgrade(self.evidence, files.who(winner), why)

    def _why_it_breaks(self) -> str:
        if self.missing:
            user, symbol = self.missing[0]
            user = self.evidence.files.describe(user)
            return f"That copy lacks `{short_symbol(symbol)}`, which {user} needs."
        if self.crossed_copies:
            theirs, ours = self.crossed_copies
            return (
                f"That copy is linked to {theirs} and the expected one to {ours}, so the work is "
                f"split between two instances of {stem(theirs)} that share no state."
            )
        if only_one := self._winner_needs ^ self._displaced_needs:
            return f"The two are different builds: only one is linked to {min(only_one)}."
        return "The two files are different builds."

    def _lasting_fix(self) -> str | None:
        files, name = self.evidence.files, self.shadow.name
        if self._is_caused_by_setup:
            return None
        if self.crossed_copies and has_hash(name):
            return f"Make the hash in the name of {name} cover the libraries that it is linked to."
        if not files.package_of(self.shadow.winner) and not files.package_of(self.shadow.displaced):
            return None
        if self.load and files.is_shared(self.shadow.displaced):
            return (
                f"Have {files.short(self.load.requester)} look for {name} in its environment "
                "before the system's folders."
            )
        return f"Give the bundled {name} a name that no other package uses, as auditwheel does."


@dataclass(frozen=True)
class _OlderFile:
    """All that a log offers is the loader's message."""

    evidence: Evidence
    error: Unresolved

    def describe(self, proof: Proof | None) -> Description:
        files, error = self.evidence.files, self.error
        provider = os.path.normpath(error.provider)
        user = files.describe(error.user) if error.user else "A library"
        need = f"{user} needs `{error}`, and the loader gave it {files.describe(provider)}"
        if "/_MEI" in provider or "/_internal/" in provider:
            why = "That copy came with the PyInstaller bundle, and is older than the system's."
        elif files.is_shared(provider):
            why = "conda's copy comes before the system's, and is too old."
        else:
            why = (
                "Usually a newer file of that name is there, and an earlier import or "
                "LD_LIBRARY_PATH has put this one in front of it. If there is none, the package "
                "was built for a newer system."
            )
        return Description(
            f"{need}, which lacks that. {why}",
            advice=tuple(self._advice(provider)),
            headline=f"{files.short(provider)} is too old",
        )

    def _advice(self, provider: str) -> Iterator[Suggestion]:
        files, name = self.evidence.files, os.path.basename(provider)
        conda, package = advice.is_in_conda(self.evidence), providers_of(name).conda
        if conda and package and files.is_shared(provider):
            summary = f"Upgrade conda's {package}"
            yield Install(summary, (package,), way=Way.UPGRADE, from_conda=True, is_the_cure=False)
        elif conda and not files.package_of(provider):
            preload = f'export LD_PRELOAD="$CONDA_PREFIX"/lib/{shlex.quote(name)}'
            yield Advice(f"Load the environment's own {name} first", (preload,))
        if user := files.package_of(self.error.user):
            yield advice.import_first(user)
        yield advice.UNSET_LIBRARY_PATH
        if user and is_the_systems(provider):
            yield advice.rebuild(self.evidence, files.distribution(user), "on this system")
