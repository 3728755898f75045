"""The process between envdoctor and its trials. It runs one job at a time.

It exists so that a trial has an ancestor with nothing else to do: one that inherits every daemon
that a package forks, that may ptrace under Yama, and that outlives a killed envdoctor for just
long enough to clean up.
"""

import contextlib
import os
import resource
import shutil
import signal
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

from envdoctor.probe.supervisor import Abandoned, Supervisor
from envdoctor.probe.system import adopt_orphans


def _make_scratch() -> Path:
    try:
        return Path(tempfile.mkdtemp(prefix="envdoctor-"))
    except OSError:  # the disk is full, and a trial needs little more than a name for a pipe
        return Path(tempfile.mkdtemp(prefix="envdoctor-", dir="/dev/shm"))


def serve(descriptor: int) -> None:
    adopt_orphans()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.set_inheritable(descriptor, False)
    wakeup, wakeup_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup_end, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        # A package may signal its parent. What was ignored stays so, for the trials to inherit.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    with Connection(descriptor) as line, contextlib.suppress(Abandoned, EOFError, ConnectionError):
        while True:
            job, scratch = line.recv(), None
            try:
                scratch = _make_scratch()
                answer: object = Supervisor(job, scratch, descriptor, wakeup).run()
            except OSError as error:
                answer = error
            finally:
                if scratch:
                    shutil.rmtree(scratch, ignore_errors=True)
            line.send(answer)
