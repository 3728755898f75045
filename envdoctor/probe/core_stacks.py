"""The stacks in a core file, as pystack reads them, or else gdb."""

import contextlib
import logging
import multiprocessing
import os
import resource
import subprocess
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import NamedTuple

from envdoctor.elf.core import Core
from envdoctor.model.stack import Frame
from envdoctor.probe.ptrace.python_stack import MOST_FRAMES, native_frame, python_frames

READING_SECONDS = 120
_STDERR = 2
_SIGNAL_RETURNS = ("__restore_rt", "__kernel_rt_sigreturn")
# With no debug information gdb is quick, and knows no arguments that it could print.
_GDB = ("gdb", "-nx", "-batch", "--readnever", "-iex", "set auto-load off")


class Stacks(NamedTuple):
    """The frames of the thread that faulted, innermost first."""

    native: tuple[Frame, ...] = ()
    python: tuple[Frame, ...] = ()
    main_thread: tuple[Frame, ...] = ()  # all its Python frames, whichever thread faulted
    thread: int = 0


def read_stacks(core: Core) -> Stacks:
    """Return what can be read, in a process of its own: a damaged core can crash pystack.

    The core must be Python's. To learn the version of any other program, pystack 1.5 starts it.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    reader = context.Process(target=_send_stacks, args=(core, sender))
    reader.start()
    sender.close()
    try:
        with receiver, contextlib.suppress(EOFError):
            if receiver.poll(READING_SECONDS):
                return Stacks(*receiver.recv())
        return Stacks()
    finally:
        reader.kill()
        reader.join()


def gdb_backtrace(core: Core) -> str:
    """Return gdb's backtrace of the thread that got the signal, or "" if there is no gdb."""
    try:
        done = subprocess.run(
            [*_GDB, "-ex", "echo \\f", "-ex", f"bt {MOST_FRAMES}", core.program, core.path],
            env=os.environ | {"DEBUGINFOD_URLS": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=READING_SECONDS,
            preexec_fn=_forbid_cores,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    # Before the mark it prints the command line, and the innermost frame once more.
    return done.stdout.decode(errors="replace").rpartition("\f")[2]


def _forbid_cores() -> None:
    """Keep a reader's own core from overwriting the one that it reads."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _send_stacks(core: Core, sender: Connection) -> None:
    _forbid_cores()
    os.environ.pop("DEBUGINFOD_URLS", None)  # elfutils would download debug information
    os.dup2(os.open(os.devnull, os.O_WRONLY), _STDERR)
    logging.disable()
    with contextlib.suppress(Exception):  # pystack has no one class for what damage can raise
        sender.send(_stacks(core))


def _stacks(core: Core) -> Stacks:
    from pystack.engine import NativeReportingMode, get_process_threads_for_core

    found = get_process_threads_for_core(
        core.path, core.program, native_mode=NativeReportingMode.ALL
    )
    threads = {thread.tid: thread for thread in found}
    # A crash handler may send the signal again to the whole process, and any thread may get that.
    in_handlers = (
        thread
        for thread in (threads[core.thread], *threads.values())
        if any(frame.symbol in _SIGNAL_RETURNS for frame in thread.native_frames)
    )
    faulted = next(in_handlers, None) if core.was_sent_to_process else None
    faulted = faulted or threads[core.thread]
    native: list[Frame] = []
    for frame in faulted.native_frames:  # outermost first
        if frame.symbol in _SIGNAL_RETURNS:  # the rest is a crash handler's
            break
        # pystack gives only the name of the file, which two libraries may share.
        library = core.file_at(frame.address)
        named = native_frame(frame) if library else Frame("??")
        native.append(replace(named, function=named.function.partition("@")[0], file=library))
    python = python_frames(faulted, _readable)
    main = python_frames(threads[core.pid], _readable) if core.pid in threads else ()
    return Stacks(tuple(native[::-1][:MOST_FRAMES]), python[:MOST_FRAMES], main, faulted.tid)


def _readable(name: str) -> str:
    """Return "?" for a name that is not ASCII, in place of which pystack reads other bytes."""
    return name if name.isascii() and name.isprintable() else "?"
