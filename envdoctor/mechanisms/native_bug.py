"""A fault in one library, or in the user's own call through ctypes, that needs no neighbour."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from envdoctor.elf.names import short_symbol, stem
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.observation import has_symbol_name
from envdoctor.evidence.own_error import is_own_ctypes_call
from envdoctor.mechanisms.shared import advice
from envdoctor.model.hypothesis import (
    Advice,
    Concern,
    Description,
    Hypothesis,
    Mechanism,
    Moved,
    Proof,
    Shadowed,
    Suggestion,
)
from envdoctor.model.stack import Frame

MECHANISM = Mechanism("native-bug")
MOST_SYMBOLS = 10


def hypothesis(evidence: Evidence, standing: Sequence[Hypothesis]) -> Hypothesis | None:
    """Return None unless the neighbours are ruled out. `standing` are the causes not refuted."""
    crash, frame = evidence.crash, evidence.telling_frame
    if not crash or crash.signal in (None, "SIGKILL", "SIGTERM") or not crash.is_python:
        return None
    if is_own_ctypes_call(evidence):
        libraries = (frame.file,) if frame else ()
        return Hypothesis(MECHANISM, _BadCall(evidence), involved=("ctypes",), libraries=libraries)
    if not frame or not _stands_alone(evidence, standing):
        return None
    named = [native.function for native in evidence.frames if has_symbol_name(native)]
    return Hypothesis(
        MECHANISM,
        _Bug(evidence, frame),
        involved=(evidence.files.who(frame.file),),
        libraries=tuple(dict.fromkeys(native.file for native in evidence.library_frames)),
        symbols=tuple(named[:MOST_SYMBOLS]),
        blame=evidence.files.package_of(frame.file),
    )


def _stands_alone(evidence: Evidence, standing: Sequence[Hypothesis]) -> bool:
    """Return whether it crashed by itself, or no other import changes what is on its stack."""
    if not evidence.run.lines:  # a log or a core file cannot rule out the other imports
        return False
    if evidence.passes_alone:
        return False
    if evidence.has_damaged_heap:  # the library on the stack has only noticed that
        return evidence.alone and len(set(map(evidence.files.package_of, evidence.libraries))) <= 2
    on_the_stack = {frame.file for frame in evidence.frames}
    return not any(
        isinstance(other.difference, Moved | Shadowed)
        and (other.concern > Concern.ROUTINE or on_the_stack.intersection(other.libraries))
        for other in standing
    )


def _what_happened(evidence: Evidence) -> str:
    assert evidence.crash
    if evidence.crash.signal == "SIGABRT":
        return "aborted"
    return evidence.crash.fault or f"died of {evidence.crash.signal}"


@dataclass(frozen=True)
class _Bug:
    evidence: Evidence
    frame: Frame

    def describe(self, proof: Proof | None) -> Description:
        evidence, frame = self.evidence, self.frame
        place = ""
        if has_symbol_name(frame):
            is_innermost = evidence.crash and frame == evidence.crash.native[0]
            place = f", {'in' if is_innermost else 'under'} `{short_symbol(frame.function)}`"
        if frame.source:
            place += f" ({frame.source})"
        why = "No other import changes the libraries on its stack"
        if evidence.alone:
            why = "It does so with nothing else imported"
        owner = evidence.files.package_of(frame.file) or stem(frame.file)
        return Description(
            f"{evidence.files.describe(frame.file)} {_what_happened(evidence)}{place}. {why}, so "
            "the fault is in that code or in what it was given, and is no conflict.",
            advice=tuple(self._advice()),
            headline=f"{owner} crashes in its own code",
        )

    def _advice(self) -> Iterator[Suggestion]:
        files = self.evidence.files
        if package := files.package_of(self.frame.file):
            yield advice.upgrade(self.evidence, files.distribution(package), ", which may mend it")
            yield Advice("Report it to its maintainers, with the page that `-o report.md` writes")
        elif not self.frame.source:
            yield Advice("If that library is your own, build it with -g to see the line")


@dataclass(frozen=True)
class _BadCall:
    evidence: Evidence

    def describe(self, proof: Proof | None) -> Description:
        declare = Advice(
            "Set `restype` and `argtypes` of each C function before you call it. Without them "
            "ctypes takes every pointer for an int, and cuts it to 32 bits",
            is_the_cure=True,
        )
        return Description(
            f"Your own code made a call through ctypes, and that {_what_happened(self.evidence)}. "
            "No installed package is on the stack.",
            advice=(declare,),
            headline="Your own call through ctypes crashes",
        )
