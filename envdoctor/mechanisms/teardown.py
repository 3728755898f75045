"""Something goes wrong after the program's last line, while Python shuts down."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf.names import short_symbol
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.observation import has_symbol_name
from envdoctor.model.hypothesis import (
    LIKELY,
    Advice,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)
from envdoctor.model.stack import Frame, Raised

MECHANISM = Mechanism("teardown", is_native=False)
STOPS_AT_EXIT = Sign("it hangs or crashes in a library's clean-up code", LIKELY)
LONGEST_MESSAGE = 200

_SHUTTING_DOWN = "Python runtime state: finalizing"  # in a fatal error, of any thread
_EXITING = re.compile(r"(__GI_)?exit$|__run_exit_handlers|Py_Finalize|Py_Exit")


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    """Yield a hang or crash in clean-up code.

    Where lines fail at exit only together, what differs from their twin says more.
    """
    crash, frame = evidence.crash, evidence.telling_frame
    if not crash or not frame or (evidence.is_a_combination and crash.signal):
        return
    is_in_clean_up = any(_EXITING.match(outer.function) for outer in crash.native)
    if is_in_clean_up or _SHUTTING_DOWN in evidence.run.output:
        libraries = [native.file for native in evidence.library_frames]
        yield Hypothesis(
            MECHANISM,
            _AtExit(evidence, frame),
            (STOPS_AT_EXIT,),
            involved=(evidence.files.who(frame.file),),
            libraries=tuple(dict.fromkeys((frame.file, *libraries))),
            blame=evidence.files.package_of(frame.file),
        )


def ignored_exceptions(evidence: Evidence) -> Iterator[Hypothesis]:
    """Yield the first exception at shutdown. It causes no failure, and so is never ranked."""
    if not evidence.at_shutdown:
        return
    raised = evidence.at_shutdown[0]
    package = evidence.files.first_package(frame.file for frame in raised.frames)
    facts = _Ignored(raised, package, evidence.kept_working)
    yield Hypothesis(MECHANISM, facts, involved=(raised.type, package or ""), blame=package)


def failing_close(raised: Raised, is_second_call: bool) -> Hypothesis:
    """Return the hypothesis for a Gym environment whose close() raises."""
    facts = _FailingClose(raised, "twice" if is_second_call else "once")
    return Hypothesis(MECHANISM, facts, involved=("close",))


@dataclass(frozen=True)
class _AtExit:
    evidence: Evidence
    frame: Frame

    def describe(self, proof: Proof | None) -> Description:
        files, frame = self.evidence.files, self.frame
        place = f", in `{short_symbol(frame.function)}`" if has_symbol_name(frame) else ""
        verb, why = "crashes", "it was left with something still in use"
        if self.evidence.run.outcome == "hang":
            verb, why = "waits for ever", "one of its threads is still at work, and needs Python"
        finish = Advice(
            "Before the program ends, close what that package has open, and read each of its "
            "streams and iterators to the end"
        )
        return Description(
            f"The last line has run. While Python shuts down, {files.describe(frame.file)} {verb} "
            f"in its own clean-up{place}. Most often {why}.",
            advice=(finish,),
            headline=f"{files.who(frame.file)} {verb} as Python exits",
        )


@dataclass(frozen=True)
class _Ignored:
    raised: Raised
    package: str | None
    kept_working: bool

    def describe(self, proof: Proof | None) -> Description:
        error = f"raised {str(self.raised)[:LONGEST_MESSAGE].rstrip('.')}.{self._origin()}"
        if self.kept_working:
            when = "in clean-up code"
            cause = (
                f"Clean-up code {error} Python ignored it, and the program went on. This is not a "
                "native conflict."
            )
        else:
            when = "at shutdown, after the work had finished"
            code = f"clean-up code in {self.package}" if self.package else "clean-up code"
            cause = (
                f"The program had finished its work. Afterwards, while Python shut down, {code} "
                f"{error} This is not a native conflict, and it does not affect the results."
            )
        return Description(
            cause,
            advice=(Advice("Close each object once, yourself, before the program ends"),),
            lasting_fix="Make close() safe to call twice, and while the interpreter exits.",
            headline=f"{self.raised.type} {when}",
        )

    def _origin(self) -> str:
        raised = self.raised
        if not any("close" in frame.function for frame in raised.frames):
            return ""
        if raised.type in ("KeyError", "ValueError") or "closed" in raised.message:
            return " It came from a close, and closing something twice often gives such an error."
        return " It came from closing something."


@dataclass(frozen=True)
class _FailingClose:
    raised: Raised
    how_often: str

    def describe(self, proof: Proof | None) -> Description:
        advice = (
            "Make close() do nothing the second time, for instance by setting the closed resource "
            "to None"
        )
        return Description(
            f"close() raises {self.raised} when it is called {self.how_often}. Wrappers and "
            "vectorised environments often close again from __del__, so training that has finished "
            "would end with this traceback.",
            advice=(Advice(advice),),
            headline=f"close() fails when called {self.how_often}",
        )
