"""The process between envdoctor and its trials. It runs one job at a time.

It exists so that a trial has an ancestor with nothing else to do: one that inherits every daemon
that a package forks, that may ptrace under Yama, and that outlives a killed envdoctor for just
long enough to clean up.
"""

import contextlib
import fcntl
import functools
import gc
import os
import resource
import signal
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from envdoctor.model.experiment import Observe
from envdoctor.model.trial import Run
from envdoctor.probe.command.supervisor import CommandSupervisor
from envdoctor.probe.job import Job
from envdoctor.probe.private_folder import PrivateFolder
from envdoctor.probe.ptrace.syscalls import adopt_orphans
from envdoctor.probe.script.supervisor import Abandoned, Supervisor
from envdoctor.scratch import remove_tree, temporary_folder

FIRST_FREE_DESCRIPTOR = 3  # after stdin, stdout and stderr


def start_warden(descriptor: int) -> int:
    """Fork a warden, which takes jobs from this socket until it is closed. Return its pid."""
    if pid := os.fork():
        return pid
    try:
        os.setsid()  # out of reach of the terminal's Ctrl-C
        gc.freeze()  # or the collector would copy every page that it shares with its parent
        _serve(_keep_only(descriptor))
    finally:
        os._exit(0)


def _keep_only(descriptor: int) -> int:
    """Close the other descriptors, whose ends somebody may wait for. Return this one's number."""
    kept = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, FIRST_FREE_DESCRIPTOR)
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(FIRST_FREE_DESCRIPTOR):
        os.dup2(nothing, stream)
        os.set_inheritable(stream, True)
    for other in map(int, os.listdir("/proc/self/fd")):
        if other >= FIRST_FREE_DESCRIPTOR and other != kept:
            os.closerange(other, other + 1)
    return kept


def _serve(descriptor: int) -> None:
    adopt_orphans()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    wakeup, wakeup_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup_end, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        # A package may signal its parent. What was ignored stays so, for the trials to inherit.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    with (
        Connection(descriptor) as line,
        contextlib.suppress(Abandoned, EOFError, ConnectionError),
        contextlib.ExitStack() as cleanup,
    ):
        folder = None
        while True:
            job = line.recv()
            try:
                if not folder:
                    scratch = cleanup.enter_context(temporary_folder())
                    supervise = functools.partial(_supervise, scratch, descriptor, wakeup)
                    folder = PrivateFolder(scratch, supervise)
                answer: Run | OSError = folder.run(job)
            except OSError as error:
                answer = error
            line.send(answer)


def _supervise(
    scratch: Path, lifeline: int, wakeup: int, job: Job, confine: Callable[[], None]
) -> Run:
    if Observe.PROGRAM in job.observe:
        return CommandSupervisor(job, lifeline, wakeup).run(confine)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    try:
        return Supervisor(job, folder, lifeline, wakeup).run(confine)
    finally:
        remove_tree(folder)
