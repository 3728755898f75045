"""Follow a process tree with ptrace, to look at any member in the moment before it dies.

Every signal is passed on. A fault that the program handles is no crash (the JVM takes SIGSEGV all
the time), unless the handler then exits with an error, or forks as one does to start a debugger.
"""

import contextlib
import os
import signal
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from envdoctor.model.environment import is_in_site_packages
from envdoctor.model.stack import Crash
from envdoctor.model.trial import signal_name
from envdoctor.probe import limits
from envdoctor.probe.ptrace import stacks
from envdoctor.probe.ptrace.after_exec import add_to_python_path, is_python, is_sanitized
from envdoctor.probe.ptrace.faults import (
    OUT_OF_STACK,
    describe_fault,
    innermost_frames,
    stack_cut_short,
)
from envdoctor.probe.ptrace.python_stack import python_stacks
from envdoctor.probe.ptrace.syscalls import (
    Position,
    event_message,
    has_signal,
    proc_link,
    proc_status,
    ptrace,
    read_position,
    read_proc,
    signal_info,
    signal_main_thread,
    signal_sender,
    threads,
)
from envdoctor.probe.script.events import mapped_libraries

# GLib's g_error, Chromium's CHECK, and __builtin_trap on aarch64 end a process with SIGTRAP.
FAULTS = {
    signal.SIGSEGV,
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGILL,
    signal.SIGFPE,
    signal.SIGTRAP,
}
WAIT_ALL = 0x40000000  # __WALL: threads as well as processes
MOST_CRASHES = 8
MOST_FAILED_CHILDREN = 1000
HANDLER_SECONDS = 2.0
DETACH_SECONDS = 5

_CONT, _DETACH, _SEIZE, _INTERRUPT, _LISTEN = 7, 17, 0x4206, 0x4207, 0x4208
_FORK, _VFORK, _CLONE, _EXEC, _EXIT, _STOP = 1, 2, 3, 4, 6, 128
_SI_TKILL = -6  # the code of a signal that was sent to one thread
_EXITKILL = 1 << 20  # if the tracer is killed, so is all that it traces
_OPTIONS = _EXITKILL + sum(1 << event for event in (_FORK, _VFORK, _CLONE, _EXEC, _EXIT))
_REQUESTS_TO_END = {signal.SIGINT, signal.SIGTERM}
_JOB_CONTROL = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}


class _Handled(NamedTuple):
    """A signal that went to the program's own handler."""

    number: int
    position: Position
    when: float
    was_sent: bool
    fault: str


class Tracer:
    """The caller does the waiting, and hands every status to `handle`."""

    def __init__(self, root: int, hook_folder: str | None = None) -> None:
        """Attach to `root`.

        Each Python that starts in the tree gets `hook_folder` on its PYTHONPATH.
        """
        self.root, self._hook_folder = root, hook_folder
        self.attached = ptrace(_SEIZE, root, _OPTIONS)
        self.crashes: list[Crash] = []
        self.failed_children: dict[int, str] = {}  # as in `Program`
        self.signals_received: dict[int, int] = {}  # by the root: each one's last sender
        # It is called in the last moment before a process gets a SIGINT or a SIGTERM.
        self.before_interruption: Callable[[], None] = lambda: None
        self._delivering = 0  # the thread that has stopped for that signal
        self._handled: dict[int, _Handled] = {}  # by thread
        self._traced: set[int] = set()
        self._programs = {root}  # the processes that are no mere copies of their parents
        self._kills = limits.memory_kills()
        self._leaving: set[int] = set()
        self._frozen: set[int] = set()  # the processes that were stopped for their stacks
        self._stopped: deque[tuple[int, int]] = deque()

    def handle(self, thread: int, status: int) -> None:
        self._stopped.append((thread, status))
        while self._stopped:
            self._step(*self._stopped.popleft())

    @staticmethod
    def release(thread: int) -> None:
        """Detach from the thread.

        A traced thread stops once more on its way out, even after SIGKILL.
        """
        ptrace(_DETACH, thread)

    def detach_all(self) -> None:
        """Let go of what the root has left running, which would else die with the tracer."""
        for thread in self._traced:
            ptrace(_INTERRUPT, thread)
        deadline = time.monotonic() + DETACH_SECONDS
        with contextlib.suppress(ChildProcessError):
            while time.monotonic() < deadline:
                thread, status = os.waitpid(-1, os.WNOHANG | WAIT_ALL)
                if thread:
                    self._leaving.add(thread)
                    self.handle(thread, status)
                else:
                    time.sleep(0.002)

    def where_it_waits(self, pid: int) -> Crash:
        """Return the stacks of a process that is alive. It runs on once `handle` is next called."""
        self._freeze(pid, self._delivering)
        self._frozen.add(pid)
        return self._with_stacks(self._describe(pid, None), pid)

    def _step(self, thread: int, status: int) -> None:
        if not os.WIFSTOPPED(status):
            self._handled.pop(thread, None)
            self._leaving.discard(thread)
            self._traced.discard(thread)
            self._programs.discard(thread)
            return
        self._traced.add(thread)
        number, event = os.WSTOPSIG(status), status >> 16
        main = self._passed_over(thread, number) if not event else None
        is_for_the_root = not event and (main or thread) == self.root
        if is_for_the_root and (sender := signal_sender(thread)) and sender != os.getpid():
            self.signals_received[number] = sender
        if main and signal_main_thread(main, number):
            number = 0
        elif not event and number in FAULTS:
            self._fault(thread, number)
        elif not event and number in _REQUESTS_TO_END:
            self._note_request_to_end(thread, number)
        elif event == _EXEC:
            self._prepare(thread)
        elif event in (_FORK, _VFORK, _EXIT) and self._gives_up_in_handler(thread, event):
            handled = self._handled.pop(thread)
            if crash := self._first_crash(thread, handled.number, handled.position):
                self.crashes.append(crash)
                if event != _EXIT:  # out of the way of the debugger, which uses ptrace itself
                    self._leave(event_message(thread))
                self._leave(crash.pid)
        elif event == _EXIT and thread != self.root:
            self._note_exit(thread, event_message(thread))
        self._resume(thread, number, event)

    def _passed_over(self, thread: int, number: int) -> int | None:
        """Return the main thread, if a request to end has missed it since it was frozen.

        Python runs its handlers there, so a main thread that waits for a lock would never see it.
        """
        if number not in _REQUESTS_TO_END or signal_info(thread)[0] == _SI_TKILL:
            return None
        main = int(proc_status(thread).get("Tgid", thread))
        if main == thread or main not in self._frozen:
            return None
        return None if has_signal(proc_status(main), number, "SigBlk") else main

    def _resume(self, thread: int, number: int, event: int) -> None:
        deliver = 0 if event else number
        if thread in self._leaving:
            self._leaving.discard(thread)
            self._traced.discard(thread)
            ptrace(_DETACH, thread, deliver)
        elif event == _STOP and number in _JOB_CONTROL:
            ptrace(_LISTEN, thread)
        else:
            ptrace(_CONT, thread, deliver)

    def _prepare(self, pid: int) -> None:
        """Set up a process that has just made an exec."""
        self._handled.pop(pid, None)
        self._programs.add(pid)
        if self._hook_folder and is_python(pid):
            add_to_python_path(pid, self._hook_folder)
        # The leak check at its exit uses ptrace, and a thread can have only one tracer.
        if is_sanitized(pid):
            self._leaving.add(pid)

    def _fault(self, thread: int, number: int) -> None:
        position = read_position(thread)
        fault = describe_fault(thread, number, position)
        if has_signal(proc_status(thread), number, "SigCgt", "SigIgn"):
            was_sent = signal_sender(thread) is not None
            self._handled[thread] = _Handled(number, position, time.monotonic(), was_sent, fault)
            return
        handled = self._handled.pop(thread, None)
        if not (crash := self._first_crash(thread, number, position)):
            return
        # A handler such as faulthandler raises the signal again, which hides the address.
        crash = replace(crash, fault=fault or (handled.fault if handled else ""))
        self._freeze(crash.pid, thread)
        detailed = self._with_stacks(crash, thread)
        if detailed is crash and stacks.has_gdb():
            detailed = replace(crash, log=stacks.gdb_backtrace(thread))
        self.crashes.append(detailed)

    def _note_request_to_end(self, thread: int, number: int) -> None:
        """Take a SIGTERM for a crash if a package's native code has sent it to its own process."""
        status = proc_status(thread)
        if signal_sender(thread) != int(status.get("Tgid", 0)):
            self._delivering = thread
            self.before_interruption()
            self._delivering = 0
            return
        if number != signal.SIGTERM or has_signal(status, number, "SigCgt", "SigIgn"):
            return
        if crash := self._first_crash(thread, signal.SIGTERM):
            self._freeze(crash.pid, thread)
            crash = self._with_stacks(crash, thread)
            senders = (frame.file for frame in crash.native if "/libc." not in frame.file)
            sender = next(senders, "/")
            if is_in_site_packages(sender) or not sender:  # or code that was compiled as it ran
                self.crashes.append(crash)

    def _note_exit(self, thread: int, status: int) -> None:
        if os.WIFEXITED(status) and status:
            self.failed_children[thread] = proc_link(thread, "exe")
            if len(self.failed_children) > MOST_FAILED_CHILDREN:
                del self.failed_children[next(iter(self.failed_children))]
        elif os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGKILL:
            kills, self._kills = self._kills, limits.memory_kills()
            is_oom = self._kills > kills
            killed = sum(crash.signal == "SIGKILL" for crash in self.crashes)
            crash = self._first_crash(thread, signal.SIGKILL)
            if crash and crash.child and (is_oom or killed < MOST_CRASHES // 2):
                self.crashes.append(replace(crash, thread="", out_of_memory=is_oom))

    def _gives_up_in_handler(self, thread: int, event: int) -> bool:
        handled = self._handled.get(thread)
        if not handled or time.monotonic() - handled.when > HANDLER_SECONDS:
            return False
        if event == _EXIT and not event_message(thread):
            return False
        status = proc_status(thread)
        # A running handler has its signal blocked or reset. posix_spawn and a thread that is
        # ending block every signal, and Python resets its handlers at exit, which says nothing.
        blocked = [fault for fault in FAULTS if has_signal(status, fault, "SigBlk")]
        if event == _FORK and len(blocked) == len(FAULTS):
            # So does fork, from glibc 2.41 (sysdeps/nptl/_Fork.c), and in musl.
            return stacks.has_signal_frame(thread, handled.position)
        is_reset = not has_signal(status, handled.number, "SigCgt", "SigIgn")
        return blocked == [handled.number] or (is_reset and not handled.was_sent)

    def _first_crash(self, thread: int, number: int, at: Position | None = None) -> Crash | None:
        crash = self._describe(thread, number, at)
        is_full = len(self.crashes) >= MOST_CRASHES and crash.child
        if is_full or any(old.pid == crash.pid for old in self.crashes):
            return None
        return crash

    def _describe(self, thread: int, number: int | None, at: Position | None = None) -> Crash:
        status, maps = proc_status(thread), read_proc(thread, "maps")
        pid = int(status.get("Tgid", thread))
        return Crash(
            signal=signal_name(number) if number else None,
            program=proc_link(thread, "exe"),
            pid=pid,
            parent=int(status.get("PPid", 0)),
            thread="main thread" if pid == thread else f"thread {thread} ({status.get('Name')})",
            child=pid != self.root,
            is_fork=pid not in self._programs,
            native=innermost_frames(thread, at, maps) if at else (),
            libraries=tuple(mapped_libraries(maps)),
            folder=proc_link(thread, "cwd"),
        )

    def _with_stacks(self, crash: Crash, thread: int) -> Crash:
        # pystack 1.5 would start any other program again, with --version.
        if not crash.has_interpreter:
            return crash
        with stack_cut_short(thread) if crash.fault == OUT_OF_STACK else contextlib.nullcontext():
            found = python_stacks(crash.pid, thread)
        if not found:
            return crash
        native, python = found
        if crash.native and not (native and native[0].file.startswith("/")):
            native = crash.native  # no unwinder gets anywhere from an address with no code
        return replace(crash, native=native, python=python)

    def _freeze(self, pid: int, stopped: int = 0) -> None:
        """Stop the other threads too. Their statuses wait their turn in `_stopped`."""
        still = {stopped, *(thread for thread, _ in self._stopped)}
        running = {t for t in threads(pid) if t not in still and ptrace(_INTERRUPT, t)}
        deadline = time.monotonic() + 1
        while running and time.monotonic() < deadline:
            for thread in list(running):
                flags = os.WSTOPPED | os.WNOHANG | os.WNOWAIT | WAIT_ALL
                # pystack reads no stack while a thread that has ended is still listed. The main
                # thread's exit is left for the caller, who needs the root's status.
                if thread != pid:
                    flags |= os.WEXITED
                try:
                    if not os.waitid(os.P_PID, thread, flags):
                        continue
                    self._stopped.append(os.waitpid(thread, WAIT_ALL))
                except ChildProcessError:
                    pass
                running.discard(thread)
            time.sleep(0.002)

    def _leave(self, pid: int) -> None:
        self._leaving.update(thread for thread in threads(pid) if ptrace(_INTERRUPT, thread))
