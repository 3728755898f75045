"""Two distributions install different files at the same paths, so the package is a mixture."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.english import plural
from envdoctor.environment.metadata import Distribution
from envdoctor.evidence.evidence import Evidence
from envdoctor.model.hypothesis import (
    FAINT,
    STRONG,
    Advice,
    Concern,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)

MECHANISM = Mechanism("overlapping-distributions")
OVERLAP = Sign("two distributions wrote the same files", FAINT)
INVOLVED = Sign("the failure is in their package", 3)
FAILS_ALONE = Sign("that package fails by itself", STRONG - 4)


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if not (installed := evidence.files.installed):
        return
    places = [frame.file for frame in evidence.frames]
    places += [frame.file for raised in evidence.raised for frame in raised.frames[:3]]
    places += [raised.path for raised in evidence.raised if raised.path]
    tops = {name.partition(".")[0] for name in evidence.run.modules}
    for top in sorted(tops | {part for place in places for part in place.split("/")}):
        for first, second in itertools.combinations(installed.providing(top), 2):
            shared = _overwritten(first, second, top)
            # Old-style namespace packages all ship the same stub, each a little different.
            if all(file.endswith("/__init__.py") for file in shared):
                continue
            signs = [OVERLAP]
            is_named = any(f"'{top}" in raised.message for raised in evidence.raised)
            if is_named or any(f"/{top}/" in place for place in places):
                signs.append(INVOLVED)
                if evidence.alone:
                    signs.append(FAILS_ALONE)
            native = [first.path(file) for file in shared if file.endswith(".so")]
            yield Hypothesis(
                MECHANISM,
                _Overlap(first, second, top, tuple(shared)),
                tuple(signs),
                parties=(first.name, second.name),
                libraries=tuple(native[:4]),
                concern=Concern.HARMFUL if native else Concern.ROUTINE,
            )


def _overwritten(first: Distribution, second: Distribution, top: str) -> list[str]:
    return [
        file
        for file in sorted(first.files.keys() & second.files.keys())
        if first.root == second.root
        and file.partition("/")[0].partition(".")[0] == top
        and (first.files[file] != second.files[file] or not first.files[file])
        and file.endswith((".py", ".so"))
    ]


@dataclass(frozen=True)
class _Overlap:
    first: Distribution
    second: Distribution
    package: str
    files: tuple[str, ...]

    def describe(self, proof: Proof) -> Description:
        first, second = self.first, self.second
        advice = f"Uninstall both {first.name} and {second.name}, then install only one of them"
        return Description(
            f"{first.name} {first.version} and {second.name} {second.version} both install the "
            f"package `{self.package}`, with different contents in "
            f"{plural(len(self.files), 'file')} such as {self.files[0]}. Whichever was installed "
            "last overwrote those, so the package is a mixture of the two.",
            advice=(Advice(advice),),
            lasting_fix="Depend on one of the two only, or install them under different names.",
            headline=f"{first.name} and {second.name} overwrite each other's files",
        )
