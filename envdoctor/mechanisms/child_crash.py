"""A process that the program started has died, and the program only saw it vanish."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf.names import short_symbol
from envdoctor.english import upper_first
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.observation import has_symbol_name
from envdoctor.model.hypothesis import (
    VERY_STRONG,
    Advice,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)
from envdoctor.model.stack import UNKNOWN_SIGNAL, Crash, Frame

MECHANISM = Mechanism("child-crash")
CHILD_DIED = Sign("a child process died of a signal", VERY_STRONG)
MOST_SYMBOLS = 10


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    crash = evidence.crash
    if not crash or not crash.child or not crash.signal:
        return
    child = _Child(evidence, crash)
    package, libraries = "python", child.libraries
    if not child.is_python:
        package, libraries = child.name, [crash.program, *libraries]
    yield Hypothesis(
        MECHANISM,
        child,
        (CHILD_DIED,),
        involved=(package,),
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
        return [frame.file for frame in self.evidence.library_frames]

    @property
    def named_frames(self) -> list[Frame]:
        return [frame for frame in self.evidence.frames if has_symbol_name(frame)]

    @property
    def owner(self) -> str | None:
        return self.evidence.files.first_package([self.crash.program, *self.libraries[:1]])

    @property
    def was_killed(self) -> bool:
        return self.crash.signal == "SIGKILL"

    @property
    def is_only_reported(self) -> bool:
        """Return whether only the parent's log tells of it. A watched process has a pid."""
        return not self.crash.pid

    def describe(self, proof: Proof | None) -> Description:
        crash = self.crash
        who = f"The separate program `{self.name}`"
        if self.is_python:
            who = upper_first(crash.role) or "A Python child process"
        program = upper_first(crash.role) or os.path.basename(crash.program) or "A program"
        verb = "was killed" if self.was_killed else "crashed"
        return Description(
            f"{who} died of {crash.signal}{self._where()}. {self._conclusion()}",
            advice=tuple(map(Advice, self._advice())),
            headline=f"{program}, a child process, {verb} ({crash.signal})",
        )

    def _conclusion(self) -> str:
        if self.is_python or self.was_killed or self.libraries or not self.named_frames:
            return "Its parent sees only a lost connection or a missing result."
        return (
            "The fault is in that program itself, which Python sees only as a lost "
            "connection. Nothing points to a conflict between libraries."
        )

    def _advice(self) -> Iterator[str]:
        if self.was_killed:
            if self.crash.out_of_memory or self.is_only_reported:
                yield "Use less memory, as with fewer workers or smaller batches, or ask for more"
        elif not self.is_python:
            owner = self.owner or self.name
            yield f"Try the newest release of {owner}; if it stays, report this stack there"
        elif self.is_only_reported:
            yield "Set PYTHONFAULTHANDLER=1, so that the child prints where it dies"

    def _where(self) -> str:
        crash = self.crash
        if crash.out_of_memory:
            return ", because memory ran out"
        if crash.signal == UNKNOWN_SIGNAL:
            return ", which is most often a crash in native code, or a lack of memory"
        if self.was_killed and self.is_only_reported:
            return ", which is most often the kernel's doing when it runs out of memory"
        if self.was_killed:
            return ", sent from outside it"
        if self.named_frames:
            frame = self.named_frames[0]
            code = self.evidence.files.describe(frame.file)
            if ".so" not in frame.file:
                code = "its own code"
            depth = "in" if frame is crash.native[0] else "under"
            return f" in {code}, {depth} `{short_symbol(frame.function)}`"
        if crash.python:
            return f" at {os.path.basename(crash.python[0].file)} line {crash.python[0].line}"
        return ""
