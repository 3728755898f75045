"""Libraries with initial-exec thread-local data share one small reserve, and it has run out."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from envdoctor.evidence import loader_errors
from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms.shared import changes
from envdoctor.mechanisms.shared.phrases import branch, loader_sign
from envdoctor.model.change import Change
from envdoctor.model.hypothesis import Description, Hypothesis, Mechanism, Proof
from envdoctor.model.trial import STARTUP

MECHANISM = Mechanism("static-tls", is_clash=True)
RESERVE_BYTES = 1664  # glibc's default, from elf/dl-tls.c
SPARE_BYTES = 4096  # asked for beyond what the libraries in this run need
UNKNOWN_NEED = 28 * 1024  # a log does not tell; each thread pays this once, so be generous
USERS_NAMED = 4
USERS_IN_CHAIN = 3

_MARKERS = (
    "cannot allocate memory in static TLS block",
    "cannot load any more object with static TLS",
    "initial-exec TLS resolves to dynamic definition",
)


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    markers = [marker for marker in _MARKERS if marker in evidence.loader_said]
    if not markers:
        return
    files = evidence.files
    victim = _refused_file(evidence, markers[0])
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
        involved=tuple(files.who(path) for path in (victim, *users[:1])),
        libraries=tuple(filter(None, (victim, *users))),
        blame=files.package_of(largest) if sizes else None,
    )


def _refused_file(evidence: Evidence, marker: str) -> str:
    """Return the file that the loader's message names, or ""."""
    path = loader_errors.file_before(evidence.loader_said, marker)
    if not path:
        return ""
    if evidence.files.installed and "/" in path:
        return os.path.realpath(path)
    return os.path.normpath(path)


def _static_sizes(evidence: Evidence) -> dict[str, int]:
    """Return what each library takes from the reserve. Those loaded at start-up take nothing."""
    sizes = {}
    for path, line in evidence.libraries.items():
        if line == STARTUP:
            continue
        library = evidence.files.library(path)
        if library and library.static_tls and library.tls_size:
            sizes[path] = library.tls_size
    return sizes


@dataclass(frozen=True)
class _ReserveUsedUp:
    evidence: Evidence
    victim: str
    users: tuple[str, ...]  # largest first
    sizes: Mapping[str, int]
    largest: str

    def describe(self, proof: Proof | None) -> Description:
        files, sizes = self.evidence.files, self.sizes
        victim = files.describe(self.victim) if ".so" in self.victim else "A library"
        need = "some"
        chain = [self._branch(path, "takes") for path in self.users[:USERS_IN_CHAIN]]
        if self.victim in sizes:
            need = f"{sizes[self.victim]:,} bytes"
            chain.append(self._branch(self.victim, "needs"))
        spent = "Libraries loaded at start-up take none of it."
        if self.users:
            named = self.users[:USERS_NAMED]
            users = (f"{files.describe(path)} ({sizes[path]:,} bytes)" for path in named)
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
