"""Complete the record of a crash with what gdb, or the program's own crash handler, wrote."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envdoctor.evidence.log.clean import clean
from envdoctor.evidence.log.crashes import read_crash
from envdoctor.evidence.log.stacks import Region, read_gdb_stack
from envdoctor.model.stack import Crash, Frame

MOST_LOG_BYTES = 2 * 1024**2
CLOCK_SLACK_SECONDS = 0.05  # the kernel stamps files from a coarse clock, which lags a little


def with_logged_stack(crash: Crash, since: float) -> Crash:
    """Return it with gdb's stack, or with that of a log which it has left since then."""
    has_no_stack = not crash.log and not crash.python
    if crash.child and has_no_stack and (logged := crash_in_folder(crash.folder, since)):
        return _with_frames(crash, logged.native)
    return with_gdb_stack(crash)


def with_gdb_stack(crash: Crash) -> Crash:
    return _with_frames(crash, own_gdb_stack(crash.log))


def own_gdb_stack(backtrace: str, memory_map: Sequence[Region] = ()) -> tuple[Frame, ...]:
    """Read one from this machine. gdb gives paths as the loader has them, with links and `..`."""
    frames = read_gdb_stack(backtrace.splitlines(), memory_map).frames
    return tuple(
        replace(frame, file=frame.file and os.path.realpath(frame.file)) for frame in frames
    )


def _with_frames(crash: Crash, frames: Sequence[Frame]) -> Crash:
    # gdb names no file for the program's own code, or for a library that has debug information.
    native = tuple(Frame(frame.function, frame.file or crash.program) for frame in frames)
    return replace(crash, native=native or crash.native)


def crash_in_folder(folder: str, since: float) -> Crash | None:
    """Return the crash in a log that a handler has left in the folder since that time."""
    with contextlib.suppress(OSError):
        for file in sorted(Path(folder).glob("*crash*.log")):
            if file.is_file() and file.stat().st_mtime >= since - CLOCK_SLACK_SECONDS:
                with file.open(errors="replace") as stream:
                    if crash := read_crash(clean(stream.read(MOST_LOG_BYTES))):
                        return crash
    return None
