"""Where a stopped program that is not Python is: by gdb, else from its registers."""

import os
import re
import shutil
import struct
import subprocess
import tempfile

from envdoctor.model.stack import Frame
from envdoctor.probe.ptrace.python_stack import MOST_FRAMES
from envdoctor.probe.ptrace.syscalls import Position, proc_link, read_position
from envdoctor.probe.ptrace.write_core import write_core

GDB_SECONDS = 20
HANDLER_STACK_BYTES = 256 * 1024  # more than a crash handler uses before it starts a debugger
_BACKTRACE = "Backtrace:"  # gdb prints the innermost frame once more, before this
_GDB_OPTIONS = (
    *("-nx", "-batch", "-iex", "set auto-load off"),
    *("-ex", f"echo {_BACKTRACE}\\n", "-ex", f"bt {MOST_FRAMES}"),
)


def gdb_backtrace(thread: int) -> str:
    """Return gdb's backtrace of the thread.

    The caller holds it stopped by ptrace. The core file has no name, so none is left behind.
    """
    try:
        with tempfile.TemporaryFile() as core:
            write_core(thread, core)
            files = (proc_link(thread, "exe"), f"/proc/{os.getpid()}/fd/{core.fileno()}")
            done = subprocess.run(
                ["gdb", *_GDB_OPTIONS, *files],
                env=os.environ | {"DEBUGINFOD_URLS": ""},
                cwd=f"/proc/{thread}/cwd",  # from where a library may have been loaded
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=GDB_SECONDS,
            )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace").partition(_BACKTRACE)[2]


def has_gdb() -> bool:
    return shutil.which("gdb") is not None


def has_signal_frame(thread: int, interrupted: Position) -> bool:
    """Return whether the thread is still in the handler of a signal that came at that position.

    The kernel saves both registers side by side on the stack, on x86-64 and on aarch64 (struct
    sigcontext).
    """
    try:
        with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
            memory.seek(read_position(thread).stack_pointer)
            stack = memory.read(HANDLER_STACK_BYTES)
    except OSError:
        return False
    return struct.pack("QQ", *interrupted) in stack


def frame_at(address: int, maps: bytes) -> Frame:
    for match in re.finditer(rb"^(\w+)-(\w+) \S+ (\w+) \S+ \d+ +(/.*)$", maps, re.MULTILINE):
        start, end, offset = (int(number, 16) for number in match.groups()[:3])
        if start <= address < end:
            return Frame(f"+{address - start + offset:#x}", os.fsdecode(match[4]))
    return Frame(f"{address:#x}")
