"""Two OpenMP runtimes, or one that a library was told not to expect."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf.names import stem
from envdoctor.english import listed
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.known_messages import Match
from envdoctor.knowledge.packages import runtime_settings
from envdoctor.mechanisms.known_failure import match_with_fact
from envdoctor.mechanisms.shared import changes
from envdoctor.mechanisms.shared.phrases import branch, loader_of
from envdoctor.model.change import Change, SetVariable
from envdoctor.model.hypothesis import (
    LIBRARY_SAID_SO,
    LIKELY,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)

MECHANISM = Mechanism("threading-runtime", is_clash=True)
INSIDE_ONE_OF_TWO = Sign("two runtimes are loaded, and the failure is inside one", LIKELY)
TOP_FRAMES = 4

_ENTRY_POINTS = ("GOMP_parallel", "GOMP_parallel_start", "__kmpc_fork_call")
_HEADLINE = "Two OpenMP runtimes have met"


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if evidence.run.passed:
        return
    files = evidence.files
    match = match_with_fact(evidence, MECHANISM, "refusal")
    runtimes = [path for path in evidence.libraries if is_openmp_runtime(evidence, path)]
    is_inside_one = any(frame.file in runtimes for frame in evidence.frames[:TOP_FRAMES])
    to_try: list[Change] = []
    if match:
        sign = LIBRARY_SAID_SO
        runtimes = runtimes or [name for name in match.values.values() if ".so" in name]
    elif len(runtimes) > 1 and is_inside_one:
        sign = INSIDE_ONE_OF_TWO
        to_try += changes.load_first(evidence, runtimes[-1], globally=True)
    else:
        return
    for setting in runtime_settings():
        is_named = match and match.row.id == setting.message
        if is_named or any(setting.library in stem(path) for path in evidence.libraries):
            to_try.append(SetVariable(setting.variable, setting.value))
    yield Hypothesis(
        MECHANISM,
        _Runtimes(evidence, tuple(runtimes), match),
        (sign,),
        tuple(to_try),
        involved=tuple(files.who(path) for path in runtimes[:2]),
        libraries=(*runtimes, *filter(None, [evidence.last_constructor])),
        blame=files.package_of(evidence.last_constructor or ""),
    )


def is_openmp_runtime(evidence: Evidence, path: str) -> bool:
    if re.fullmatch(r"lib(gomp|i?omp\d*)", stem(path)):
        return True
    return any(name in evidence.files.symbols(path).defined for name in _ENTRY_POINTS)


@dataclass(frozen=True)
class _Runtimes:
    evidence: Evidence
    runtimes: tuple[str, ...]
    match: Match | None

    def describe(self, proof: Proof | None) -> Description:
        evidence, runtimes = self.evidence, self.runtimes
        if not evidence.run.lines:
            return Description(
                f"Two runtimes for threads (OpenMP) have met. {self._why_it_breaks()}",
                headline=_HEADLINE,
            )
        cause = self._why_it_breaks()
        owners = listed(list(dict.fromkeys(map(evidence.files.who, runtimes[:2]))))
        if runtimes:
            arrival = " and ".join(
                f"{loader_of(evidence, path)} loads {evidence.files.describe(path)}"
                for path in runtimes[:2]
            )
            cause = f"{arrival}, for running code on several threads (OpenMP). {cause}"
        return Description(
            cause,
            tuple(branch(evidence, path, "is an OpenMP runtime") for path in runtimes[:3]),
            lasting_fix="Use the OpenMP runtime that the process already has, in place of another.",
            headline=f"{owners} bring two OpenMP runtimes" if " and " in owners else _HEADLINE,
        )

    def _why_it_breaks(self) -> str:
        if self.match:
            return self.match.fill(self.match.row.facts["refusal"])
        return "Each has its own threads and locks, and the failure is inside one of them."
