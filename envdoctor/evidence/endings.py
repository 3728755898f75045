"""Each way in which a watched program, or a part of it, ended badly, as evidence."""

import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum

from envdoctor.environment.secrets import holds_secret, secrets_in_command
from envdoctor.environment.variables import probe_environment
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files
from envdoctor.evidence.log.clean import clean
from envdoctor.evidence.log.crashes import read_crash
from envdoctor.evidence.log.left_behind import crash_in_folder, with_logged_stack
from envdoctor.evidence.log.tracebacks import read_tracebacks
from envdoctor.model.program import Assigned, Program, PythonProcess
from envdoctor.model.stack import Crash, Raised
from envdoctor.model.trial import Run, signal_name
from envdoctor.probe.ptrace.tracer import FAULTS

# What a parent raises when all that it knows is that its child is gone.
_LOST_CONNECTION = (
    "BrokenPipeError",
    "CalledProcessError",
    "ChildFailedError",
    "ConnectionResetError",
    "DeadKernelError",
    "EOFError",
)
_CRASH_SIGNALS = (*FAULTS, signal.SIGKILL)  # any other signal is a request to stop
MOST_TESTS = 4  # with different errors, each of which gets a finding
_THREAD_DIED = re.compile(r"(?m)^Exception in thread ")


class Part(Enum):
    PROGRAM = "The program"
    TEST = "A test"
    # The program has outlived these.
    WORKER = "A worker"  # a child that was to run the program's own code, and could not load it
    CHILD = "A child process"
    THREAD = "A thread"
    IMPORT = "An import"  # of an installed package, whose error the program has caught


@dataclass(frozen=True)
class Ending:
    part: Part
    evidence: Evidence
    pid: int = 0  # of the process in which it came, where that is known
    alike: int = 0  # how many other processes died at the same place
    test: str = ""  # the id of the test in which it came

    @property
    def is_failure(self) -> bool:
        return self.part in (Part.PROGRAM, Part.TEST, Part.WORKER) and not self.evidence.run.passed


def endings_of(program: Program) -> list[Ending]:
    """Return the ways in which the program's processes failed, the one to explain first."""
    if program.was_stuck and not _traced_crashes(program, has_lost_a_child=False):
        endings = [_hang(program)]
    else:
        endings = list(_own_endings(program))
    if program.status and (tests := list(_failed_tests(program))):
        endings = [*(ending for ending in endings if ending.evidence.run.outcome != "exit"), *tests]
    if not program.status and not program.was_stuck:
        endings += _survived_endings(program)
    endings.sort(key=lambda ending: not ending.is_failure)
    return [_with_its_variables(_with_output(ending, program), program) for ending in endings]


def python_behind(ending: Ending, program: Program) -> PythonProcess | None:
    """Return the Python process in which it failed, else its parent, else the program's first."""
    pythons, crash = program.pythons, ending.evidence.crash
    pids = (ending.pid, crash.parent if crash else program.pid, *pythons)
    return next((pythons[pid] for pid in pids if pid in pythons), None)


def _with_output(ending: Ending, program: Program) -> Ending:
    """Add what the program printed, and which of its children failed, to its own ending."""
    if ending.part is not Part.PROGRAM:
        return ending
    run = replace(
        ending.evidence.run,
        output="\n".join(clean(program.output)) or ending.evidence.run.output,
        failed_programs=tuple(dict.fromkeys(program.failed_children.values())),
    )
    return replace(ending, evidence=replace(ending.evidence, run=run))


def _with_its_variables(ending: Ending, program: Program) -> Ending:
    """Add the variables of the Python that failed, which a wrapper may have changed.

    Secrets that the program was given or has set are added too, so that the report can hide them.
    """
    python = python_behind(ending, program) or PythonProcess()
    actions = (action for process in program.pythons.values() for action in process.actions)
    assigned = {
        action.name: action.value
        for action in actions
        if isinstance(action, Assigned) and action.value
    }
    variables = {**ending.evidence.variables, **python.variables}
    variables |= secrets_in_command(program.command)
    variables |= {name: value for name, value in assigned.items() if holds_secret(name, value)}
    return replace(ending, evidence=replace(ending.evidence, variables=variables))


def _hang(program: Program) -> Ending:
    """Return the hang, in a process that waits in a package's native code if any does."""
    run = Run((), "hang", crashes=program.waiting, ptrace_denied=not program.was_ptraced)
    fallback = Crash(None, program.command[0], program.pid, libraries=program.libraries)
    evidences = [_evidence(run, crash) for crash in program.waiting or [fallback]]
    evidence = max(evidences, key=lambda waiting: bool(waiting.telling_frame))
    assert evidence.crash
    return Ending(
        Part.PROGRAM, evidence, evidence.crash.pid, test=_test_in(evidence.crash, program)
    )


def _test_in(crash: Crash, program: Program) -> str:
    return program.pythons.get(crash.pid, PythonProcess()).test


def _failed_tests(program: Program) -> Iterator[Ending]:
    """Yield one test for each error that may have a native cause."""
    seen: set[str] = set()
    for pid, python in program.pythons.items():
        for raised, test in python.failed_tests.items():
            evidence = _raising(raised, [])
            is_in_an_import = any(frame.function == "<module>" for frame in raised.frames)
            is_suspect = not evidence.is_ordinary or (is_in_an_import and evidence.packages)
            if is_suspect and str(raised) not in seen and len(seen) < MOST_TESTS:
                seen.add(str(raised))
                yield Ending(Part.TEST, evidence, pid, test=test)


def _own_endings(program: Program) -> Iterator[Ending]:
    """Yield crashes, the program's own error, both, or only what it raised at shutdown."""
    pid, printed = _final_traceback(program)
    status, rows = program.status, clean(printed)
    tracebacks = read_tracebacks(rows)
    raised = tracebacks.fatal if status else None
    reported_crash = read_crash(rows) if raised else None
    lost_child = reported_crash if reported_crash and reported_crash.child else None

    crashes = _crashes(program, lost_child)
    for crash, *alike in _by_place(crashes):
        run = Run((), "signal", signal=crash.signal, out_of_memory=program.out_of_memory)
        test = _test_in(crash, program)
        yield Ending(Part.PROGRAM, _evidence(run, crash), crash.pid, len(alike), test)

    is_interrupt = raised and raised.type == "KeyboardInterrupt"
    was_asked_to_stop = status < 0 and -status not in _CRASH_SIGNALS
    if is_interrupt or was_asked_to_stop:
        return
    if raised:
        only_reports_a_crash = crashes and (reported_crash or raised.type in _LOST_CONNECTION)
        if not only_reports_a_crash:
            yield Ending(Part.PROGRAM, _raising(raised, rows), pid)
    elif status and not crashes:
        yield Ending(Part.PROGRAM, _evidence(Run((), "exit", status=status)), _busiest(program))
    elif not status and tracebacks.ignored:
        evidence = replace(_evidence(Run((), "ok")), at_shutdown=tuple(tracebacks.ignored))
        yield Ending(Part.PROGRAM, evidence, pid)


def _final_traceback(program: Program) -> tuple[int, str]:
    """Return the process whose traceback matters, and that traceback.

    Under a shell or a launcher, the Python that matters is not the process that we started.
    """
    printed = {pid: output.ended for pid, output in program.printed.items() if output.ended}
    own = printed.pop(program.pid, "")
    if not program.status or not printed:
        return program.pid, own
    if not own:
        return printed.popitem()
    raised = read_tracebacks(clean(own)).fatal
    failed = [pid for pid in printed if pid in program.failed_children]
    if raised and failed and raised.type in _LOST_CONNECTION:
        return failed[0], printed[failed[0]]
    return program.pid, own


def _busiest(program: Program) -> int:
    """Return the Python with a broken import, or else that in which the user's code did most."""

    def own_actions(pid: int) -> tuple[bool, int]:
        python = program.pythons[pid]
        return bool(python.broken_imports), sum(bool(action.stack) for action in python.actions)

    return max(program.pythons, key=own_actions, default=0)


def _survived_endings(program: Program) -> Iterator[Ending]:
    for pid, printed in program.printed.items():
        if pid in program.failed_children:
            part, text = Part.CHILD, printed.ended or printed.running
        elif thread := _THREAD_DIED.search(printed.running):
            part, text = Part.THREAD, printed.running[thread.start() :]
        else:
            continue
        rows = clean(text)
        if raised := read_tracebacks(rows).fatal:
            evidence = _raising(raised, rows)
            if part is Part.CHILD and not evidence.is_ordinary and _ran_own_code(program, pid):
                part = Part.WORKER
            yield Ending(part, evidence, pid)
    for pid, python in program.pythons.items():
        if python.broken_imports:
            yield Ending(Part.IMPORT, _evidence(Run((), "ok")), pid)
            break


def _ran_own_code(program: Program, pid: int) -> bool:
    """Return whether the process ran any of the user's code.

    A package may also start a Python just to see whether something can be imported.
    """
    actions = program.pythons.get(pid, PythonProcess()).actions
    return any(not place.file.startswith("<") for action in actions for place in action.stack)


def _raising(raised: Raised, rows: list[str]) -> Evidence:
    return _evidence(Run((), "exception", exception=raised, output="\n".join(rows)))


def _evidence(run: Run, crash: Crash | None = None) -> Evidence:
    return Evidence(run, Files(), variables=probe_environment(), crash=crash, alone=True)


def _crashes(program: Program, lost_child: Crash | None) -> list[Crash]:
    """Return the crashes of the program and its children.

    `lost_child` is the crash of a child that the program's own exception speaks of.
    """
    if traced := _traced_crashes(program, has_lost_a_child=lost_child is not None):
        return [with_logged_stack(crash, program.began) for crash in traced]
    if -program.status in _CRASH_SIGNALS:
        name = signal_name(-program.status)
        return [Crash(name, program.command[0], program.pid, libraries=program.libraries)]
    if not program.was_ptraced and (logged := crash_in_folder(".", program.began)):
        return [logged]
    return [lost_child] if lost_child else []


def _traced_crashes(program: Program, has_lost_a_child: bool) -> list[Crash]:
    """Return the deaths that the tracer saw and that need an explanation, the main one first."""
    main_python = next(iter(program.pythons), None)
    seen = [
        replace(crash, child=crash.child and crash.pid != main_python) for crash in program.crashes
    ]
    crashes = [crash for crash in seen if not _may_be_deliberate(crash)]
    if not crashes and has_lost_a_child:
        crashes = seen[:1]
    crashes.sort(key=lambda crash: (crash.child, crash.signal == "SIGKILL"))
    if crashes and not crashes[0].child:  # its children only followed it
        return crashes[:1]
    return crashes


def _may_be_deliberate(crash: Crash) -> bool:
    """Return whether it is a child that its parent may have killed on purpose."""
    return crash.child and crash.signal == "SIGKILL" and not crash.out_of_memory


def _by_place(crashes: list[Crash]) -> list[list[Crash]]:
    """Group the crashes by place, since workers that die at one place have one cause."""
    groups: dict[object, list[Crash]] = {}
    for crash in crashes:
        groups.setdefault((crash.program, crash.python[:1]), []).append(crash)
    return list(groups.values())
