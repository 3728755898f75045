"""A forked child inherits the records of a thread pool without its threads."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from envdoctor.elf.names import short_symbol, stem
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.observation import has_symbol_name
from envdoctor.knowledge.packages import settings_for_fork
from envdoctor.mechanisms.shared.phrases import loader_of, one_branch
from envdoctor.mechanisms.threading_runtime import is_openmp_runtime
from envdoctor.model.change import Change, SetVariable
from envdoctor.model.hypothesis import (
    FAINT,
    LIKELY,
    NEARLY_CERTAIN,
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
STOPPED_ITSELF = Sign("a library that uses OpenMP has ended a forked child", NEARLY_CERTAIN)
STUCK_IN_OPENMP = Sign("a forked child is stuck inside an OpenMP runtime", STRONG)
STUCK_IN_A_PACKAGE = Sign("a forked child is stuck inside a package's native code", LIKELY)
HANG_BESIDE_OPENMP = Sign("it hangs with an OpenMP runtime loaded, and no stack to tell", FAINT)


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    yield from _ended_by_a_library(evidence)
    if evidence.run.outcome != "hang":
        return
    forks = [replace(evidence, crash=crash) for crash in evidence.run.crashes if crash.is_fork]
    frames = [frame for fork in forks for frame in fork.library_frames]
    in_runtime = [frame for frame in frames if is_openmp_runtime(evidence, frame.file)]
    in_package = [frame for frame in frames if evidence.files.package_of(frame.file)]
    if in_runtime:
        yield _hypothesis(evidence, [*in_runtime, *frames], STUCK_IN_OPENMP)
    elif in_package:
        yield _hypothesis(evidence, in_package, STUCK_IN_A_PACKAGE)
    elif evidence.run.ptrace_denied and (runtimes := _runtimes(evidence)):
        yield _hypothesis(evidence, runtimes, HANG_BESIDE_OPENMP)


def _ended_by_a_library(evidence: Evidence) -> Iterator[Hypothesis]:
    """Yield a library that has noticed the fork, and ended the child before it could hang."""
    crash = evidence.crash
    if not crash or not crash.is_fork or crash.signal != "SIGTERM":
        return
    runtimes = _runtimes(evidence)
    stems = {stem(runtime.file) for runtime in runtimes}
    # The latest to be loaded is the likeliest to be in use, and the map lists that first.
    paths = dict.fromkeys((*(frame.file for frame in evidence.frames), *crash.libraries))
    users = [path for path in paths if stems.intersection(map(stem, evidence.files.needed(path)))]
    if users:
        yield _hypothesis(evidence, [Frame("?", users[0]), *runtimes], STOPPED_ITSELF)


def _runtimes(evidence: Evidence) -> list[Frame]:
    return [Frame("?", path) for path in evidence.libraries if is_openmp_runtime(evidence, path)]


def _hypothesis(evidence: Evidence, frames: list[Frame], sign: Sign) -> Hypothesis:
    libraries = tuple(dict.fromkeys(frame.file for frame in frames))
    changes: list[Change] = [SetVariable(*setting) for setting in settings_for_fork(libraries)]
    if sign in (STUCK_IN_OPENMP, HANG_BESIDE_OPENMP):
        changes.append(SetVariable("OMP_NUM_THREADS", "1"))
    return Hypothesis(
        MECHANISM,
        _LostThreads(evidence, frames[0], sign),
        (sign,),
        tuple(changes),
        involved=(evidence.files.who(libraries[0]),),
        libraries=libraries,
    )


@dataclass(frozen=True)
class _LostThreads:
    evidence: Evidence
    frame: Frame
    sign: Sign

    def describe(self, proof: Proof | None) -> Description:
        evidence, library = self.evidence, self.frame.file
        pool = "its threads" if self.sign is STUCK_IN_A_PACKAGE else "its OpenMP threads"
        place = "inside that library"
        if has_symbol_name(self.frame):
            place = f"in `{short_symbol(self.frame.function)}`"
        effect = f"it waits for them for ever, {place}"
        leaf, verb = "waits, in the child, for threads that are gone", "hangs"
        if self.sign is STOPPED_ITSELF:
            effect = "the library ends the child as soon as it needs them"
            leaf, verb = "ends the child, whose threads are gone", "is ended"
        owner = evidence.files.who(library)
        spawn = Advice(
            "Start the workers with spawn or forkserver, in place of fork",
            python=('import multiprocessing; multiprocessing.set_start_method("spawn")',),
            is_the_cure=True,
        )
        return Description(
            f"{loader_of(evidence, library)} loads {evidence.files.describe(library)}, which "
            f"starts {pool} before the program forks. A forked child gets the records of those "
            f"threads but none of the threads themselves, so {effect}.",
            one_branch(evidence, library, leaf),
            (spawn,),
            headline=f"A forked worker {verb} without the threads of {owner}",
        )
