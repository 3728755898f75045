"""Pass on to the user's program each signal that was sent to envdoctor in its place.

The two share a process group, so that the terminal and the shell's job control work as usual. A
signal to the whole group thus reaches the program by itself, and must not come again from us.
Nothing in a signal tells to whom it was sent, so a third, idle process in the group shows that.
"""

import contextlib
import os
import signal
import time
from typing import NamedTuple

from envdoctor.probe.ptrace.syscalls import has_signal, proc_status
from envdoctor.probe.ptrace.tracer import Tracer

PASSED_ON = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
# `timeout` and batch systems signal one process after another, within about this long.
SPREAD_SECONDS = 0.05
_STOPS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class _Witness(NamedTuple):
    pid: int
    lifeline: int  # it ends when this is closed


class Relay:
    """Passes signals on. The caller has blocked PASSED_ON, so they pile up at the witness too."""

    def __init__(self) -> None:
        self._witness = _start_witness()
        self._to_the_group: set[int] = set()  # seen by a witness, and not yet taken by us

    def pass_on(self, tracer: Tracer) -> None:
        """Handle one signal, if any is pending."""
        received = signal.sigtimedwait(PASSED_ON, 0)
        if not received or received.si_pid == os.getpid():
            return
        number = received.si_signo
        time.sleep(SPREAD_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            if self._has_reached(tracer, number, received.si_pid):
                signal.sigtimedwait([number], 0)  # `timeout` signals us, and then the group
            else:
                os.kill(tracer.root, number)
        if number in _STOPS:
            _stop_with_the_program(number)

    def close(self) -> None:
        while signal.sigtimedwait(PASSED_ON, 0):  # they were meant for a program that has ended
            pass
        os.close(self._witness.lifeline)

    def _has_reached(self, tracer: Tracer, number: int, sender: int) -> bool:
        status = proc_status(self._witness.pid)
        if pending := {number for number in PASSED_ON if has_signal(status, number, "ShdPnd")}:
            self._to_the_group |= pending
            used, self._witness = self._witness, _start_witness()
            os.close(used.lifeline)
        was_to_the_group = number in self._to_the_group
        self._to_the_group.discard(number)
        # `pkill -f train.py` finds both of us by name, and the witness not.
        was_to_each = tracer.signals_received.pop(number, None) == sender
        return was_to_each or (was_to_the_group and os.getpgid(tracer.root) == os.getpgrp())


def _start_witness() -> _Witness:
    """Start the process that shows whether a signal went to the whole group.

    It is `cat`, waiting for input, so that no `pkill envdoctor` or `pkill python` finds it.
    """
    reader, writer = os.pipe()
    try:
        streams = [(os.POSIX_SPAWN_DUP2, reader, stream) for stream in range(3)]
        return _Witness(os.posix_spawn("/bin/cat", ["cat"], {}, file_actions=streams), writer)
    except OSError:  # every signal that the tracer has not seen is then passed on
        return _Witness(0, writer)
    finally:
        os.close(reader)


def _stop_with_the_program(number: int) -> None:
    """Stop as the signal would have made us, since the shell waits for us and not the program."""
    time.sleep(SPREAD_SECONDS)  # for the tracer to hand the program its signal
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])
