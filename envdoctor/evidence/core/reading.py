"""A core file as evidence."""

import functools
import os
import signal
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from envdoctor.elf.core import Core
from envdoctor.english import listed
from envdoctor.evidence.core.clashes import Clashes
from envdoctor.evidence.core.files import files_of, is_interpreter
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.log.left_behind import own_gdb_stack
from envdoctor.evidence.log.stacks import Region
from envdoctor.evidence.moves import Group
from envdoctor.evidence.shadows import Shadow
from envdoctor.evidence.suspects import TOP_FRAMES, rank_suspects
from envdoctor.model.hypothesis import SLIGHT
from envdoctor.model.stack import Crash, Frame
from envdoctor.model.trial import Run, Trace, signal_name
from envdoctor.probe.core_stacks import Stacks, gdb_backtrace, read_stacks

_OF_A_SNAPSHOT = (0, signal.SIGSTOP, signal.SIGINT)  # with which a debugger stops a live process


@dataclass(frozen=True, eq=False)
class CoreEvidence(Evidence):
    groups: tuple[Group, ...] = ()
    stand_ins: tuple[Shadow, ...] = ()
    namesakes: tuple[tuple[str, str], ...] = ()  # a library that was running, and a second copy
    main_thread: tuple[Frame, ...] = ()  # its Python frames
    is_python: bool = True
    gaps: tuple[str, ...] = ()  # sentences about what could not be read

    @functools.cached_property
    def shadows(self) -> list[Shadow]:
        return list(self.stand_ins)

    @functools.cached_property
    def moves(self) -> list[Group]:
        """Return those that stand out, since no experiment will clear the usual ones."""
        suspects = rank_suspects(self, list(self.groups))
        return [suspect.group for suspect in suspects if suspect.score >= SLIGHT]


def read_core(core: Core) -> CoreEvidence:
    """Return the evidence in a core. Its outcome is "ok" if it was taken of a live process."""
    gone = [path for path in core.bases if not os.path.isfile(path)]
    changed = [path for path in core.bases if path not in gone and core.has_changed(path)]
    stale = {*gone, *changed}
    has_runtime = any(os.path.basename(path).startswith("libpython") for path in core.bases)
    can_be_read = core.program not in gone and (has_runtime or is_interpreter(core.program))
    is_python = can_be_read or has_runtime or (core.program in gone and "python" in core.program)
    stacks = read_stacks(core) if can_be_read else Stacks()

    thread = stacks.thread or core.thread
    native = _native_stack(core, stacks)
    crash = Crash(
        signal_name(core.signal),
        core.program,
        core.pid,
        thread="main thread" if thread == core.pid else f"thread {thread}",
        native=tuple(_trusted(native, stale)),
        python=stacks.python,
        libraries=tuple(path for path in core.bases if path != core.program),
    )
    run = Run((), "signal", signal=crash.signal)
    sources = [frame.file for frame in (*stacks.python, *stacks.main_thread)]
    evidence = CoreEvidence(
        Run((), "ok") if core.signal in _OF_A_SNAPSHOT else run,
        files_of(core.program, [*sources, *crash.libraries], stale),
        crash=crash,
        alone=True,
        main_thread=stacks.main_thread,
        is_python=is_python,
        gaps=tuple(_gaps(core, stacks, is_python, gone, changed)),
    )
    return _with_clashes(evidence, core)


def _native_stack(core: Core, stacks: Stacks) -> tuple[Frame, ...]:
    """Return pystack's, else gdb's, else what the registers show."""
    native = stacks.native
    if not native and os.path.isfile(core.program):
        regions = [Region(start, end, path) for start, end, _, path in core.mappings]
        native = own_gdb_stack(gdb_backtrace(core), regions)
    if any(frame.file for frame in native):
        return native
    # After a call to an address with no code, only the caller is known.
    return (Frame("??", core.file_at(core.program_counter) or core.file_at(core.return_address)),)


def _trusted(frames: tuple[Frame, ...], stale: Collection[str]) -> Iterator[Frame]:
    """Yield those up to a library that is not as it was, whose names and callers would be wrong."""
    for frame in frames:
        if frame.file in stale:
            yield Frame("??", frame.file)
            return
        yield frame


def _with_clashes(evidence: CoreEvidence, core: Core) -> CoreEvidence:
    files = evidence.files
    involved = [frame.file for frame in evidence.frames[:TOP_FRAMES] if frame.file]
    if not involved and (frame := evidence.package_frame):  # a wild jump leaves no native stack
        involved = [
            path for path in core.bases if files.package_of(path) == files.package_of(frame.file)
        ]
    if not involved:
        return evidence
    clashes = Clashes(core, files, dict.fromkeys(involved))
    return replace(
        evidence,
        run=replace(evidence.run, trace=Trace(bindings=clashes.bindings)),
        groups=tuple(clashes.moves()),
        stand_ins=tuple(clashes.shadows()),
        namesakes=tuple(clashes.namesakes()),
    )


def _gaps(
    core: Core, stacks: Stacks, is_python: bool, gone: list[str], changed: list[str]
) -> Iterator[str]:
    if core.size < core.whole_size:
        yield (
            f"The core is cut short, at {core.size / 1e6:,.1f} of {core.whole_size / 1e6:,.1f} MB. "
            "For a whole one, set `ulimit -c unlimited`, and see that the disk has room."
        )
    if gone:
        yield (
            f"Not on this disk, and so not read: {listed(gone, most=3)}. For whole stacks, run "
            "envdoctor where the job's files are at the same paths, as in its container."
        )
    if changed:
        yield (
            f"Changed since the crash: {listed(changed, most=3)}. The report gives no function or "
            "version for a changed file, and ends the native stack there."
        )
    if not is_python:
        yield f"{core.program} is not Python. Its stack can be read only where gdb is installed."
    elif not stacks.native:
        yield "The Python stack could not be read from this core."
    elif not any(frame.file for frame in stacks.native):
        yield "It was at an address in no library, from which the native stack cannot be followed."
