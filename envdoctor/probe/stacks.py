"""Where a stopped process is: by pystack for Python, else by gdb, else from its registers."""

import logging
import os
import re
import shutil
import struct
import subprocess
import tempfile

from envdoctor.model.stack import Frame
from envdoctor.probe.core import write_core
from envdoctor.probe.system import Position, proc_link, read_position

MOST_FRAMES = 80
GDB_SECONDS = 20
HANDLER_STACK_BYTES = 256 * 1024  # more than a crash handler uses before it starts a debugger
_BACKTRACE = "Backtrace:"  # gdb prints the innermost frame once more, before this
_GDB_OPTIONS = (
    *("-nx", "-batch", "-iex", "set auto-load off"),
    *("-ex", f"echo {_BACKTRACE}\\n", "-ex", f"bt {MOST_FRAMES}"),
)


def python_stacks(pid: int, thread: int) -> tuple[tuple[Frame, ...], tuple[Frame, ...]] | None:
    """The native and the Python frames of one thread. The caller holds it stopped by ptrace."""
    # Imported here because it is slow to load, and most trials never need it.
    from pystack.engine import NativeReportingMode, get_process_threads
    from pystack.errors import PystackError

    logging.getLogger("pystack").setLevel(logging.CRITICAL + 1)
    os.environ.pop("DEBUGINFOD_URLS", None)  # elfutils would download debug information
    try:
        found = list(
            get_process_threads(pid, stop_process=False, native_mode=NativeReportingMode.ALL)
        )
    except (PystackError, OSError, RuntimeError, ValueError, subprocess.SubprocessError):
        return None
    for candidate in found:
        if candidate.tid == thread:
            native = [
                Frame(frame.symbol.removesuffix(" (inlined)"), _real(frame.library))
                for frame in reversed(candidate.native_frames)
            ]
            python = [
                Frame(frame.code.scope, frame.code.filename, frame.code.location.lineno)
                for frame in candidate.frames
                if not is_hidden_frame(frame.code.filename)
            ]
            return tuple(native[:MOST_FRAMES]), tuple(python[::-1][:MOST_FRAMES])
    return None


def is_hidden_frame(file: str) -> bool:
    """Those of the import machinery, and our own."""
    is_hook = "/envdoctor-" in file and file.endswith("/sitecustomize.py")
    return is_hook or file.startswith(("<frozen ", "<envdoctor"))


def _real(library: str) -> str:
    return os.path.realpath(library) if library.startswith("/") else library


def gdb_backtrace(thread: int) -> str:
    """The caller holds it stopped by ptrace. The core file has no name, so none is left behind."""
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
    """Whether the thread is still in the handler of a signal that came at that position.

    The kernel saves both registers side by side on the stack, on x86-64 and on aarch64
    (struct sigcontext).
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
