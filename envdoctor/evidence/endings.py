"""Each way in which a watched program, or a part of it, ended badly, as evidence."""

import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum

from envdoctor.environment.variables import probe_environment
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files
from envdoctor.evidence.log.clean import clean
from envdoctor.evidence.log.crashes import read_crash
from envdoctor.evidence.log.left_behind import crash_in_folder, with_logged_stack
from envdoctor.evidence.log.tracebacks import read_tracebacks
from envdoctor.model.trial import Crash, Raised, Run, signal_name
from envdoctor.probe.journal import Printed
from envdoctor.probe.program import Program
from envdoctor.probe.tracer import FAULTS

# What a parent raises when all that it knows is that its child is gone.
_LOST_CONNECTION = ("BrokenPipeError", "ConnectionResetError", "EOFError", "CalledProcessError")
_THREAD_DIED = re.compile(r"(?m)^Exception in thread ")


class Part(Enum):
    PROGRAM = "The program"
    CHILD = "A child process"  # which the program outlived
    THREAD = "A thread"  # likewise


@dataclass(frozen=True)
class Ending:
    part: Part
    evidence: Evidence

    def with_files(self, files: Files) -> "Ending":
        return replace(self, evidence=replace(self.evidence, files=files))


def endings_of(program: Program) -> list[Ending]:
    endings = [Ending(Part.PROGRAM, evidence) for evidence in _own_endings(program)]
    if not program.status:
        endings += _survived_endings(program)
    return endings


def _own_endings(program: Program) -> Iterator[Evidence]:
    """A crash, the program's own error, both, or only what it raised at shutdown."""
    status, rows = program.status, clean(_last_words(program))
    tracebacks = read_tracebacks(rows)
    raised = tracebacks.fatal if status else None
    told = read_crash(rows) if raised else None
    if crash := _crash(program, told if told and told.child else None):
        run = Run((), "signal", signal=crash.signal, out_of_memory=program.out_of_memory)
        yield _evidence(run, crash)
    is_interrupt = raised and raised.type == "KeyboardInterrupt"
    if is_interrupt or (status < 0 and -status not in (*FAULTS, signal.SIGKILL)):
        return
    if raised and not (crash and (told or raised.type in _LOST_CONNECTION)):
        yield _raising(raised, rows)
    elif status and not crash:
        yield _evidence(Run((), "exit", status=status))
    elif not status and tracebacks.ignored:
        yield replace(_evidence(Run((), "ok")), at_shutdown=tuple(tracebacks.ignored))


def _last_words(program: Program) -> str:
    """Under a shell or a launcher, the Python that matters is not the process that we started."""
    printed = program.journal.printed
    others = (each for each in reversed(printed.values()) if each.ended and program.status)
    return (printed.get(program.pid) or next(others, Printed())).ended


def _survived_endings(program: Program) -> Iterator[Ending]:
    for pid, printed in program.journal.printed.items():
        if pid in program.failed_children:
            part, text = Part.CHILD, printed.ended or printed.running
        elif thread := _THREAD_DIED.search(printed.running):
            part, text = Part.THREAD, printed.running[thread.start() :]
        else:
            continue
        if raised := read_tracebacks(rows := clean(text)).fatal:
            yield Ending(part, _raising(raised, rows))


def _raising(raised: Raised, rows: list[str]) -> Evidence:
    return _evidence(Run((), "exception", exception=raised, output="\n".join(rows)))


def _evidence(run: Run, crash: Crash | None = None) -> Evidence:
    return Evidence(run, Files(), variables=probe_environment(), crash=crash, alone=True)


def _crash(program: Program, told: Crash | None) -> Crash | None:
    """`told` is a lost child that the program's own exception speaks of."""
    main_python = next(iter(program.journal.pythons), None)

    def counts(crash: Crash) -> bool:
        """A parent may kill a child on purpose. That counts only if it says that it lost one."""
        is_unasked = crash.signal != "SIGKILL" or crash.out_of_memory or crash.pid == main_python
        return is_unasked or told is not None

    seen = filter(counts, program.crashes)
    if crashes := [replace(each, child=each.child and each.pid != main_python) for each in seen]:
        first = min(crashes, key=lambda crash: (crash.child, crash.signal == "SIGKILL"))
        return with_logged_stack(first, program.began)
    if -program.status in (*FAULTS, signal.SIGKILL):
        name = signal_name(-program.status)
        return Crash(name, program.command[0], program.pid, libraries=program.libraries)
    if program.was_traced:
        return told
    return crash_in_folder(".", program.began) or told
