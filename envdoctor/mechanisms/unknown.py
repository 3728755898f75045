"""What was seen, for when no cause is supported."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from envdoctor.elf.names import demangle, short_symbol
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.loader_errors import first_match
from envdoctor.evidence.observation import has_symbol_name
from envdoctor.evidence.suspects import Suspect
from envdoctor.mechanisms.shared.advice import import_first
from envdoctor.model.hypothesis import (
    Advice,
    Altered,
    Description,
    Difference,
    Hypothesis,
    Inherited,
    Mechanism,
    Proof,
)

MECHANISM = Mechanism("unknown", is_native=False)
MOST_OF_A_KIND = 2
MOST_VARIABLES = 4

_ASSERTION = r"(\S+:\d+): (.{1,500}): Assertion [`']"  # as glibc words it


def hypothesis(evidence: Evidence, refuted: Collection[Difference] = ()) -> Hypothesis:
    """Return what was seen, without the differences that experiments have cleared."""
    facts = _Seen(evidence, refuted)
    libraries = [frame.file for frame in evidence.frames if frame.file.startswith("/")]
    for suspect in facts.suspects:
        libraries += [suspect.group.new, suspect.group.referrer]
    return Hypothesis(MECHANISM, facts, libraries=tuple(libraries))


@dataclass(frozen=True)
class _Seen:
    evidence: Evidence
    refuted: Collection[Difference]

    @property
    def suspects(self) -> list[Suspect]:
        suspects = self.evidence.suspects
        standing = [suspect for suspect in suspects if suspect.group.difference not in self.refuted]
        return standing[:MOST_OF_A_KIND]

    def describe(self, proof: Proof | None) -> Description:
        if self.evidence.run.out_of_memory:
            return Description(
                "The process used up the memory that is free here, and was killed. That is seldom "
                "a conflict between libraries: give it more memory, or see what it allocates."
            )
        sentences = ["The cause is unknown."]
        if raised := self.evidence.run.exception:
            sentences.append(
                f"The {raised.root.type} may come from native code or from a library that did not "
                "load, and nothing here shows which."
            )
        if seen := [*self._where_it_stopped(), *self._differences()]:
            sentences.append(f"What was seen, any of which may be innocent: {'; '.join(seen)}.")
        if any(not isinstance(difference, Inherited) for difference in self.refuted):
            sentences.append("What the other imports change was put right, and it still failed.")
        elif not seen and not raised:
            sentences.append(self._why_nothing_was_seen())
        return Description(" ".join(sentences), advice=tuple(self._advice()))

    def _advice(self) -> Iterator[Advice]:
        """Advise importing a package first if it crashed in its import, and no order was tried."""
        evidence, frame = self.evidence, self.evidence.package_frame
        if not evidence.crash or not frame or frame.function != "<module>" or evidence.run.lines:
            return
        if package := evidence.files.package_of(frame.file):
            yield import_first(package)

    def _where_it_stopped(self) -> Iterator[str]:
        evidence, files = self.evidence, self.evidence.files
        if evidence.has_damaged_heap:
            yield "the C library found its heap damaged, which native code did some time before"
        if check := first_match(evidence.text, "Assertion", _ASSERTION):
            function, file = short_symbol(check[2]), os.path.basename(check[1])
            yield f"an assertion failed in `{function}`, at {file}"
        if frame := evidence.telling_frame:
            place = f"it stopped in {files.describe(frame.file)}"
            if has_symbol_name(frame):
                place += f", in `{short_symbol(frame.function)}`"
            yield place
        elif (last := evidence.last_constructor) and not files.is_python(last):
            yield f"the last library to start was {files.describe(last)}"
        if evidence.crash and (frame := evidence.package_frame):
            doing = f"running `{frame.function}` of"
            if frame.function == "<module>":
                doing = "importing"
            place = f"at line {frame.line} of {os.path.basename(frame.file)}"
            yield f"Python was {doing} {files.package_of(frame.file)}, {place}"

    def _differences(self) -> Iterator[str]:
        evidence, describe = self.evidence, self.evidence.files.describe
        shadows = [shadow for shadow in evidence.shadows if shadow.difference not in self.refuted]
        for shadow in shadows[:MOST_OF_A_KIND]:
            yield f"{describe(shadow.winner)} took the place of {describe(shadow.displaced)}"
        for suspect in self.suspects:
            group, symbol = suspect.group, short_symbol(demangle(suspect.best.name))
            yield f"{describe(group.referrer)} took `{symbol}` from {describe(group.new)}"
        earlier = evidence.run.effects[: evidence.run.at]
        names = (name for effects in earlier for name in effects.variables)
        if changed := [name for name in names if Altered(name) not in self.refuted]:
            yield f"earlier lines changed {', '.join(changed[:MOST_VARIABLES])}"

    def _why_nothing_was_seen(self) -> str:
        if self.evidence.is_a_combination:
            return "No library, symbol or variable differs from the runs of each line alone."
        if self.evidence.run.outcome == "exit":
            return "It chose to exit, with no exception or crash, so any reason is in its output."
        return "There is no loader error, and no native stack that points anywhere."
