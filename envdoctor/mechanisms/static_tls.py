"""Libraries with initial-exec thread-local data share one small reserve, and it has run out."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from envdoctor.evidence import messages
from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms import changes
from envdoctor.mechanisms.phrases import branch, loader_sign
from envdoctor.model.change import Change
from envdoctor.model.hypothesis import Description, Hypothesis, Mechanism, Proof

MECHANISM = Mechanism("static-tls", is_clash=True)
RESERVE_BYTES = 1664  # glibc's default, from elf/dl-tls.c
SPARE_BYTES = 4096  # asked for beyond what the libraries in this run need
UNKNOWN_NEED = 28 * 1024  # a log does not tell; each thread pays this once, so be generous

_MARKERS = (
    "cannot allocate memory in static TLS block",
    "cannot load any more object with static TLS",
    "initial-exec TLS resolves to dynamic definition",
)


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if not (
        marker := next((marker for marker in _MARKERS if marker in evidence.loader_said), None)
    ):
        return
    files = evidence.files
    victim = messages.file_before(evidence.loader_said, marker) or ""
    if files.installed and "/" in victim:
        victim = os.path.realpath(victim)
    elif victim:
        victim = os.path.normpath(victim)
    sizes = _static_sizes(evidence)
    users = sorted(sizes.keys() - {victim}, key=lambda path: (-sizes[path], path))
    largest = max([victim, *users], key=lambda path: sizes.get(path, 0))
    to_try: list[Change] = []
    if ".so" in victim:
        to_try += changes.load_first(evidence, victim)
    reserve = (sum(sizes.values()) or UNKNOWN_NEED) + SPARE_BYTES
    to_try += changes.set_tunable(evidence, f"glibc.rtld.optional_static_tls={reserve}")
    yield Hypothesis(
        MECHANISM,
        _ReserveUsedUp(evidence, victim, tuple(users), sizes, largest),
        (loader_sign(evidence),),
        tuple(to_try),
        parties=tuple(files.who(path) for path in (victim, *users[:1])),
        libraries=tuple(filter(None, (victim, *users))),
        blame=files.party(largest) if sizes else None,
    )


def _static_sizes(evidence: Evidence) -> dict[str, int]:
    """Libraries loaded at start-up take nothing from the reserve."""
    late = (path for path, line in evidence.libraries.items() if line >= 0)
    return {
        path: library.tls_size
        for path in late
        if (library := evidence.files.library(path)) and library.static_tls and library.tls_size
    }


@dataclass(frozen=True)
class _ReserveUsedUp:
    evidence: Evidence
    victim: str
    users: tuple[str, ...]  # largest first
    sizes: Mapping[str, int]
    largest: str

    def describe(self, proof: Proof) -> Description:
        evidence, files, sizes = self.evidence, self.evidence.files, self.sizes
        victim = files.describe(self.victim) if ".so" in self.victim else "A library"
        need = "some"
        chain = [self._branch(path, "takes") for path in self.users[:3]]
        if self.victim in sizes:
            need = f"{sizes[self.victim]:,} bytes"
            chain.append(self._branch(self.victim, "needs"))
        spent = "Libraries loaded at start-up take none of it."
        if self.users:
            users = (f"{evidence.files.describe(p)} ({sizes[p]:,} bytes)" for p in self.users[:4])
            spent = f"It was used up by {', '.join(users)}."
        lasting_fix = None
        if sizes:
            lasting_fix = f"Build {files.short(self.largest)} with -ftls-model=global-dynamic."
        return Description(
            f"{victim} needs {need} of the space that the loader sets aside for the thread-local "
            f"data of libraries loaded later, about {RESERVE_BYTES:,} bytes in all, and too little "
            f"is left. {spent}",
            tuple(chain),
            lasting_fix=lasting_fix,
            headline="The loader has no room left for thread-local data",
        )

    def _branch(self, path: str, verb: str) -> tuple[str, ...]:
        return branch(self.evidence, path, f"{verb} {self.sizes[path]:,} bytes of static TLS")
