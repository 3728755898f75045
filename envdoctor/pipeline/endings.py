"""Each way in which a watched program, or a part of it, ended badly, as evidence."""

import re
import signal
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.diagnose.case import Case
from envdoctor.environment.variables import probe_environment
from envdoctor.evidence.files import Files
from envdoctor.evidence.log.clean import clean
from envdoctor.evidence.log.crashes import read_crash
from envdoctor.evidence.log.tracebacks import read_tracebacks
from envdoctor.model.trial import Crash, Raised, Trial, signal_name
from envdoctor.pipeline.crashed import crash_in_folder, with_logged_stack
from envdoctor.probe.journal import Printed
from envdoctor.probe.program import Program
from envdoctor.probe.tracer import FAULTS

# What a parent raises when all that it knows is that its child is gone.
_LOST_CONNECTION = ("BrokenPipeError", "ConnectionResetError", "EOFError", "CalledProcessError")
_THREAD_DIED = re.compile(r"(?m)^Exception in thread ")


def own_endings(program: Program) -> list[Case]:
    """A crash, the program's own error, both, or only what it raised at shutdown."""
    printed, status = program.journal.printed, program.status
    # Under a shell or a launcher the Python that matters is not the process that we started.
    others = (each for each in reversed(printed.values()) if each.ended and status)
    own = printed.get(program.pid) or next(others, Printed())
    rows = clean(own.ended)
    tracebacks = read_tracebacks(rows)
    raised = tracebacks.fatal if status else None
    was_asked_to_stop = (raised and raised.type == "KeyboardInterrupt") or (
        status < 0 and -status not in (*FAULTS, signal.SIGKILL)
    )
    told = read_crash(rows) if raised else None
    cases = []
    if crash := _crash(program, told if told and told.child else None):
        is_oom = program.out_of_memory
        cases.append(_case(Trial((), "signal", signal=crash.signal, out_of_memory=is_oom), crash))
    is_echo = crash and raised and (told or raised.type in _LOST_CONNECTION)
    if raised and not (was_asked_to_stop or is_echo):
        cases.append(_raising(raised, rows))
    elif status and not (was_asked_to_stop or crash):
        cases.append(_case(Trial((), "exit", status=status)))
    elif not status and tracebacks.ignored:
        cases.append(replace(_case(Trial((), "ok")), at_shutdown=tuple(tracebacks.ignored)))
    return cases


def survived_endings(program: Program) -> Iterator[tuple[str, Case]]:
    """The threads and Python children that died of an exception while the program went on."""
    for pid, printed in program.journal.printed.items():
        if pid in program.failed_children:
            who, text = "A child process", printed.ended or printed.running
        elif thread := _THREAD_DIED.search(printed.running):
            who, text = "A thread", printed.running[thread.start() :]
        else:
            continue
        if raised := read_tracebacks(rows := clean(text)).fatal:
            yield who, _raising(raised, rows)


def _raising(raised: Raised, rows: list[str]) -> Case:
    return _case(Trial((), "exception", exception=raised, output="\n".join(rows)))


def _case(trial: Trial, crash: Crash | None = None) -> Case:
    return Case(trial, Files(), crash=crash, alone=True, environment=probe_environment())


def _crash(program: Program, told: Crash | None) -> Crash | None:
    """`told` is a lost child that the program's own exception speaks of."""
    main_python = next(iter(program.journal.pythons), None)
    crashes = [replace(c, child=c.child and c.pid != main_python) for c in program.crashes]
    # A parent may kill a child on purpose, so that counts only if it then says that it lost one.
    crashes = [
        c
        for c in crashes
        if c.signal != "SIGKILL" or c.out_of_memory or told or (c.pid == main_python)
    ]
    if crashes:
        return with_logged_stack(
            min(crashes, key=lambda crash: (crash.child, crash.signal == "SIGKILL")), program.began
        )
    if -program.status in (*FAULTS, signal.SIGKILL):
        name = signal_name(-program.status)
        return Crash(name, program.command[0], program.pid, libraries=program.libraries)
    return (None if program.was_traced else crash_in_folder(".", program.began)) or told
