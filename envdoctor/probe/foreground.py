"""Run the user's program once, passing its input, output and signals through."""

import contextlib
import os
import signal
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from envdoctor.environment.variables import given_environment
from envdoctor.model.program import Program
from envdoctor.model.stack import Crash
from envdoctor.probe.system import proc_status
from envdoctor.probe.tracer import WAIT_ALL, Tracer
from envdoctor.probe.watch import Watch, require_program

CRASH_HANDLER_SECONDS = 20  # for a child that is still writing its own crash log
_FORWARDED = {
    signal.SIGALRM,
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_FROM_THE_TERMINAL = 0x80  # SI_KERNEL: the program is in our process group, and got it too
_TICK = 0.05


def watch_program(command: Sequence[str]) -> Program:
    require_program(command)
    variables = given_environment()
    with Watch(command) as watch:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
        if not (pid := os.fork()):
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            watch.become(variables)
        # Only the thread that attached may use ptrace, and it blocks while it waits.
        with ThreadPoolExecutor(1) as thread:
            tracer = thread.submit(watch.attach, pid).result()
            status = thread.submit(_trace, tracer)
            _attend(watch, tracer, status)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        program = watch.record(tracer, status.result())
    deadline = time.monotonic() + CRASH_HANDLER_SECONDS
    while time.monotonic() < deadline and any(map(_is_alive, program.crashes)):
        time.sleep(_TICK)
    return program


def _trace(tracer: Tracer) -> int:
    while True:
        thread, status = os.waitpid(-1, WAIT_ALL)
        if thread == tracer.root and not os.WIFSTOPPED(status):
            tracer.detach_all()
            return os.waitstatus_to_exitcode(status)
        tracer.handle(thread, status)


def _attend(watch: Watch, tracer: Tracer, status: Future[int]) -> None:
    """Forward signals and read the hook's events until the program has ended."""
    while not status.done():
        watch.read_events(_TICK)
        watch.read_maps(tracer)
        received = signal.sigtimedwait(_FORWARDED, 0)
        if not received or status.done():
            continue
        # An alarm that was set before envdoctor started is the kernel's too, but came to us alone.
        if received.si_code != _FROM_THE_TERMINAL or received.si_signo == signal.SIGALRM:
            with contextlib.suppress(ProcessLookupError):
                os.kill(tracer.root, received.si_signo)


def _is_alive(crash: Crash) -> bool:
    return proc_status(crash.pid).get("State", "Z")[0] not in "ZX"
