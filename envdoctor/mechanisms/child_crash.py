"""A process that the program started has died, and the program only saw it vanish."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf.names import brief
from envdoctor.english import upper_first
from envdoctor.evidence.evidence import Evidence
from envdoctor.model.hypothesis import (
    STRONG,
    Advice,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)
from envdoctor.model.stack import Crash, Frame

MECHANISM = Mechanism("child-crash")
CHILD_DIED = Sign("a child process died of a signal", STRONG + 2)
MOST_SYMBOLS = 10


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    crash = evidence.crash
    if not crash or not crash.child or not crash.signal:
        return
    child = _Child(evidence, crash)
    party, libraries = "python", child.libraries
    if not child.is_python:
        party, libraries = child.name, [crash.program, *libraries]
    yield Hypothesis(
        MECHANISM,
        child,
        (CHILD_DIED,),
        parties=(party,),
        libraries=tuple(filter(None, libraries)),
        symbols=tuple(frame.function for frame in child.named_frames[:MOST_SYMBOLS]),
        blame=child.owner,
    )


@dataclass(frozen=True)
class _Child:
    evidence: Evidence
    crash: Crash

    @property
    def name(self) -> str:
        return os.path.basename(self.crash.program) or "a program"

    @property
    def is_python(self) -> bool:
        return self.name.startswith("python")

    @property
    def libraries(self) -> list[str]:
        return [frame.file for frame in self.evidence.frames if ".so" in frame.file]

    @property
    def named_frames(self) -> list[Frame]:
        """Without those that have only an address."""
        return [frame for frame in self.evidence.frames if frame.function[:1] not in "?+0"]

    @property
    def owner(self) -> str | None:
        paths = (self.crash.program, *self.libraries[:1])
        return next(filter(None, map(self.evidence.files.party, paths)), None)

    def describe(self, proof: Proof) -> Description:
        crash = self.crash
        who = f"The separate program `{self.name}`"
        if self.is_python:
            who = upper_first(crash.role) or "A Python child process"
        was_killed = crash.signal == "SIGKILL"
        verdict = "Its parent sees only a lost connection or a missing result."
        advice = []
        if not self.is_python and not was_killed:
            owner = self.owner or self.name
            advice = [f"Try the newest release of {owner}; if it stays, report this stack there"]
            if not self.libraries:
                verdict = (
                    "The fault is in that program itself, which Python sees only as a lost "
                    "connection. Nothing points to a conflict between libraries."
                )
        elif was_killed and (crash.out_of_memory or not crash.pid):
            advice = ["Use less memory, as with fewer workers or smaller batches, or ask for more"]
        elif not crash.pid:  # all that there is, is the parent's log
            advice = ["Find where the child dies, with the command below or PYTHONFAULTHANDLER=1"]
        program = upper_first(crash.role) or os.path.basename(crash.program) or "A program"
        verb = "was killed" if was_killed else "crashed"
        return Description(
            f"{who} died of {crash.signal}{self._where()}. {verdict}",
            advice=tuple(map(Advice, advice)),
            headline=f"{program}, a child process, {verb} ({crash.signal})",
        )

    def _where(self) -> str:
        crash = self.crash
        if crash.out_of_memory:
            return ", because memory ran out"
        if crash.signal == "SIGKILL" and not crash.pid:
            return ", which is most often the kernel's doing when it runs out of memory"
        if crash.signal == "SIGKILL":
            return ", sent from outside it"
        if self.named_frames:
            frame = self.named_frames[0]
            code = self.evidence.files.describe(frame.file)
            if ".so" not in frame.file:
                code = "its own code"
            depth = "in" if frame is crash.native[0] else "under"
            return f" in {code}, {depth} `{brief(frame.function)}`"
        if crash.python:
            return f" at {os.path.basename(crash.python[0].file)} line {crash.python[0].line}"
        return ""
