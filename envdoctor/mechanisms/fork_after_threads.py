"""A forked child inherits the records of a thread pool without its threads, and waits for ever."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from envdoctor.elf.names import brief
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.observation import has_symbol_name
from envdoctor.mechanisms.shared.phrases import loader_of, one_branch
from envdoctor.mechanisms.threading_runtime import is_openmp_runtime
from envdoctor.model.change import Change, SetVariable
from envdoctor.model.hypothesis import (
    FAINT,
    LIKELY,
    STRONG,
    Advice,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)
from envdoctor.model.stack import Frame

MECHANISM = Mechanism("fork-after-threads", is_clash=True)
STUCK_IN_OPENMP = Sign("a forked child is stuck inside an OpenMP runtime", STRONG)
STUCK_IN_A_PACKAGE = Sign("a forked child is stuck inside a package's native code", LIKELY)
HANG_BESIDE_OPENMP = Sign("it hangs with an OpenMP runtime loaded, and no stack to tell", FAINT)

_ONE_THREAD = SetVariable("OMP_NUM_THREADS", "1")


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if evidence.run.outcome != "hang":
        return
    forks = [replace(evidence, crash=each) for each in evidence.run.crashes if each.is_fork]
    frames = [frame for fork in forks for frame in fork.frames if ".so" in frame.file]
    in_runtime = [frame for frame in frames if is_openmp_runtime(evidence, frame.file)]
    in_package = [frame for frame in frames if evidence.files.party(frame.file)]
    if in_runtime:
        yield _hypothesis(evidence, [*in_runtime, *frames], STUCK_IN_OPENMP, [_ONE_THREAD])
    elif in_package:
        yield _hypothesis(evidence, in_package, STUCK_IN_A_PACKAGE, [])
    elif evidence.run.ptrace_denied:
        runtimes = [
            Frame("?", path) for path in evidence.libraries if is_openmp_runtime(evidence, path)
        ]
        if runtimes:
            yield _hypothesis(evidence, runtimes, HANG_BESIDE_OPENMP, [_ONE_THREAD])


def _hypothesis(
    evidence: Evidence, frames: list[Frame], sign: Sign, changes: list[Change]
) -> Hypothesis:
    return Hypothesis(
        MECHANISM,
        _Deadlock(evidence, frames[0], is_openmp=bool(changes)),
        (sign,),
        tuple(changes),
        parties=(evidence.files.who(frames[0].file),),
        libraries=tuple(dict.fromkeys(frame.file for frame in frames)),
    )


@dataclass(frozen=True)
class _Deadlock:
    evidence: Evidence
    frame: Frame
    is_openmp: bool

    def describe(self, proof: Proof | None) -> Description:
        evidence, library = self.evidence, self.frame.file
        pool = "its OpenMP threads" if self.is_openmp else "its threads"
        place = "inside that library"
        if has_symbol_name(self.frame):
            place = f"in `{brief(self.frame.function)}`"
        spawn = Advice(
            "Start the workers with spawn or forkserver, in place of fork",
            python=('import multiprocessing; multiprocessing.set_start_method("spawn")',),
            is_the_cure=True,
        )
        return Description(
            f"{loader_of(evidence, library)} loads {evidence.files.describe(library)}, which "
            f"starts {pool} before the program forks. A forked child gets the records of those "
            f"threads but none of the threads themselves, so it waits for them for ever, {place}.",
            one_branch(evidence, library, "waits, in the child, for threads that are gone"),
            (spawn,),
        )
