"""Two files have one name, and the loader uses whichever it met first."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf.names import brief, stem
from envdoctor.english import listed
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import is_glibc
from envdoctor.evidence.messages import Unresolved
from envdoctor.evidence.shadows import Shadow, missing_from, needs, passed_over
from envdoctor.mechanisms import changes
from envdoctor.mechanisms.phrases import branch, loader_of
from envdoctor.model.change import Change, SetVariable
from envdoctor.model.hypothesis import (
    CERTAIN,
    FAINT,
    LIKELY,
    Concern,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)
from envdoctor.model.trial import Load

MECHANISM = Mechanism("shadowed-library", is_clash=True)
LOADER_MISSED_IT = Sign("the loader missed what only the displaced file has", CERTAIN)
CROSSED_COPIES = Sign("the two files are linked to different copies of a third", LIKELY + 2)
LACKS_A_SYMBOL = Sign("the winner lacks something that its user needs", LIKELY + 1)
OTHER_NEEDS = Sign("the two files are linked to different libraries", LIKELY - 1)
OTHER_BUILD = Sign("the two files are different builds", FAINT + 1)
ON_THE_STACK = Sign("the winner or one of its users is on the stack", 2)
VERSION_NOT_FOUND = Sign("the loader named a file that lacks a version", CERTAIN / 2)
MOST_SYMBOLS = 20


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    shadows, error = list(evidence.shadows), evidence.unresolved
    if error and evidence.alone:
        shadows += passed_over(evidence, error)
    for shadow in shadows:
        yield _ShadowedName(evidence, shadow).hypothesis()
    if error and error.provider and not is_glibc(error.provider) and not evidence.files.installed:
        yield Hypothesis(
            MECHANISM,
            _OlderFile(evidence, error),
            (VERSION_NOT_FOUND,),
            parties=(evidence.files.who(error.provider), evidence.files.who(error.user)),
            libraries=(error.provider, error.user),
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
            parties=self.parties,
            libraries=tuple(libraries),
            symbols=tuple(symbol for _, symbol in self.missing[:MOST_SYMBOLS]),
            blame=self.blame,
            difference=shadow.difference,
            concern=Concern.SUBSTITUTED if sign is OTHER_BUILD else Concern.HARMFUL,
        )

    @functools.cached_property
    def missing(self) -> list[tuple[str, str]]:
        """Each user and what it misses in the winner, with the loader's own complaint first."""
        missing = missing_from(self.evidence.files, self.shadow)
        if error := self.evidence.unresolved:
            user = os.path.realpath(error.user)
            missing.sort(key=lambda pair: (pair[1] != str(error), pair != (user, str(error))))
        return missing

    @property
    def user(self) -> str:
        if self.missing:
            return self.missing[0][0]
        return max(self.shadow.users, key=lambda path: path in self._stack)

    @functools.cached_property
    def load(self) -> Load | None:
        return self.evidence.load_of(self.shadow.winner)

    @functools.cached_property
    def crossed(self) -> tuple[str, str] | None:
        """Each wheel's copy of one build may be patched to call its own copy of another library."""
        theirs, ours = self._needs
        pairs = ((a, b) for a in sorted(theirs - ours) for b in sorted(ours - theirs))
        return next(((a, b) for a, b in pairs if stem(a) == stem(b)), None)

    @property
    def blame(self) -> str | None:
        party = self.evidence.files.party
        if not party(self.shadow.winner) and self.load:
            return party(self.load.requester)
        return party(self.shadow.winner) or party(self.shadow.displaced)

    @property
    def parties(self) -> tuple[str, str]:
        who = self.evidence.files.who
        return self.blame or who(self.shadow.winner), who(self.user)

    @functools.cached_property
    def _needs(self) -> tuple[set[str], set[str]]:
        files = self.evidence.files
        return needs(files, self.shadow.winner), needs(files, self.shadow.displaced)

    @property
    def _stack(self) -> set[str]:
        return {frame.file for frame in self.evidence.frames}

    def _main_sign(self) -> Sign:
        if self.missing and self.missing[0][1] == str(self.evidence.unresolved):
            return LOADER_MISSED_IT
        if self.missing:
            return LACKS_A_SYMBOL
        if self.crossed:
            return CROSSED_COPIES
        if self._needs[0] != self._needs[1]:
            return OTHER_NEEDS
        return OTHER_BUILD

    def _changes(self) -> Iterator[Change]:
        evidence, files = self.evidence, self.evidence.files
        if self.load and self.load.rule == "LD_LIBRARY_PATH":
            folders = evidence.variables.get("LD_LIBRARY_PATH", "").split(":")
            found_in = os.path.realpath(self.load.searched[-1])
            kept = [folder for folder in folders if os.path.realpath(folder) != found_in]
            yield SetVariable("LD_LIBRARY_PATH", ":".join(kept) or None)
        yield from changes.load_first(evidence, self.shadow.displaced)
        twin = evidence.twins.get(evidence.line(self.shadow.line) or "")
        if self.crossed and twin:
            # With the system's instance in the global scope, the winner's calls go there too. To do
            # that with a wheel's private instance would mix two packages' versions of it.
            for path in twin.libraries:
                if files.name(path) == self.crossed[1] and not files.party(path):
                    yield from changes.load_first(evidence, path, globally=True)

    def describe(self, proof: Proof) -> Description:
        evidence, shadow, describe = self.evidence, self.shadow, self.evidence.files.describe
        arrival = f"{loader_of(evidence, shadow.winner)} loads {describe(shadow.winner)}"
        if self.load:
            arrival += f" (found by {self.load.rule})"
        leaves = [f"gets that file, not {describe(shadow.displaced)}"]
        leaves += [f"{brief(symbol)} is missing" for _, symbol in self.missing[:1]]
        parties = listed(list(dict.fromkeys(self.parties)))
        return Description(
            f"{arrival}. The loader keeps one library for each name, so {describe(self.user)} gets "
            f"that file in place of {describe(shadow.displaced)}. {self._why_it_breaks()}",
            (
                branch(evidence, shadow.winner, f"takes the name {shadow.name}"),
                branch(evidence, self.user, *leaves, line=shadow.line),
            ),
            lasting_fix=self._lasting_fix(),
            headline=f"{parties} have different libraries under one name",
        )

    def _why_it_breaks(self) -> str:
        if self.missing:
            user, symbol = self.missing[0]
            user = self.evidence.files.describe(user)
            return f"That copy lacks `{brief(symbol)}`, which {user} needs."
        if self.crossed:
            theirs, ours = self.crossed
            return (
                f"That copy is linked to {theirs} and the expected one to {ours}, so the work is "
                f"split between two instances of {stem(theirs)} that share no state."
            )
        if only_one := self._needs[0] ^ self._needs[1]:
            return f"The two are different builds: only one is linked to {min(only_one)}."
        return "The two files are different builds."

    def _lasting_fix(self) -> str:
        files, name = self.evidence.files, self.shadow.name
        if self.crossed:
            return f"Make the hash in the name of {name} cover the libraries that it is linked to."
        if self.load and not files.party(self.shadow.winner):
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

    def describe(self, proof: Proof) -> Description:
        describe, error = self.evidence.files.describe, self.error
        return Description(
            f"{describe(error.user)} needs `{error}`, and the loader gave it "
            f"{describe(error.provider)}, which lacks that. Usually an earlier import has loaded "
            "that older file, and so kept out a newer one of the same name. If there is no newer "
            "one on the machine, the package was built for a newer system."
        )
