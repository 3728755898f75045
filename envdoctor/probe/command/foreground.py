"""Run the user's program once, passing its input, output and signals through."""

import contextlib
import math
import os
import signal
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from envdoctor.environment.variables import given_environment
from envdoctor.model.program import Program
from envdoctor.model.stack import Crash
from envdoctor.probe.command.signals import PASSED_ON, Relay
from envdoctor.probe.command.watch import Watch, require_program
from envdoctor.probe.ptrace.syscalls import proc_status
from envdoctor.probe.ptrace.tracer import WAIT_ALL, Tracer

CRASH_HANDLER_SECONDS = 20  # for a child that is still writing its own crash log
OUTLIVED_SECONDS = 1  # a program that ends sooner after its child gets just the report
_TICK = 0.05


class News(Protocol):
    """What the user hears of while the program lives."""

    def child_died(self, crash: Crash) -> None: ...

    def seems_stuck(self) -> None: ...


class _Teller:
    def __init__(self, news: News) -> None:
        self._news, self._was_stuck = news, False
        self._due: dict[int, float] = {}  # when to tell of each child that has died

    def tell(self, crashes: Sequence[Crash], is_stuck: bool) -> None:
        now = time.monotonic()
        for crash in list(crashes):
            is_news = crash.child and (crash.signal != "SIGKILL" or crash.out_of_memory)
            if is_news and self._due.setdefault(crash.pid, now + OUTLIVED_SECONDS) <= now:
                self._due[crash.pid] = math.inf
                self._news.child_died(crash)
        if is_stuck and not self._was_stuck:
            self._news.seems_stuck()
        self._was_stuck = is_stuck


def watch_program(command: Sequence[str], stuck_seconds: float, news: News) -> Program:
    require_program(command)
    variables, teller = given_environment(), _Teller(news)
    with Watch(command) as watch:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
        if not (pid := os.fork()):
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            watch.become(variables)
        # Only the thread that attached may use ptrace, and it blocks while it waits.
        with ThreadPoolExecutor(1) as thread:
            with contextlib.closing(Relay()) as relay:
                tracer = thread.submit(watch.attach, pid).result()
                status = thread.submit(_trace, tracer)
                while not status.done():
                    watch.read_events(_TICK)
                    watch.look(tracer)
                    relay.pass_on(tracer)
                    teller.tell(tracer.crashes, watch.stuck_seconds >= stuck_seconds)
            thread.submit(tracer.detach_all).result()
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
            return os.waitstatus_to_exitcode(status)
        tracer.handle(thread, status)


def _is_alive(crash: Crash) -> bool:
    return proc_status(crash.pid).get("State", "Z")[0] not in "ZX"
