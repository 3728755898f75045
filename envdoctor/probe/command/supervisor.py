"""One trial of the user's command. It has no terminal, and nothing of it is left running."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from envdoctor.model.program import Program
from envdoctor.model.trial import Run, signal_name
from envdoctor.probe.command import piped_input
from envdoctor.probe.command.watch import CANNOT_EXECUTE, Watch
from envdoctor.probe.job import Job
from envdoctor.probe.ptrace.tracer import Tracer
from envdoctor.probe.script.supervisor import OUTPUT_BYTES, TICK, Abandoned, kill_descendants, reap

GRACE_SECONDS = 5  # between SIGTERM and SIGKILL, for a job to finish writing a checkpoint


class CommandSupervisor:
    def __init__(self, job: Job, lifeline: int, wakeup: int) -> None:
        """Take `lifeline`, readable when envdoctor ends, and `wakeup`, readable on SIGCHLD."""
        self._job, self._lifeline, self._wakeup = job, lifeline, wakeup
        self._output = b""
        self._status: int | None = None

    def run(self, confine: Callable[[], None]) -> Run:
        job, began = self._job, time.monotonic()
        with contextlib.ExitStack() as cleanup:
            watch = cleanup.enter_context(Watch((job.program, *(job.arguments or ())), job.startup))
            stdin = cleanup.enter_context(piped_input.replayed(job.input_file or os.devnull))
            output, output_end = os.pipe()
            cleanup.callback(os.close, output)
            cleanup.callback(os.close, output_end)
            cleanup.callback(kill_descendants)
            if not (pid := os.fork()):
                self._become(watch, stdin, output_end, confine)
            tracer = watch.attach(pid)
            try:
                self._follow(watch, tracer, output, job.passes_after or job.timeout)
                run = self._record(watch.record(tracer, self._status or 0))
                return replace(run, seconds=time.monotonic() - began)
            finally:
                self._ask_to_end(watch, tracer, output)

    def _become(
        self, watch: Watch, stdin: int, output: int, confine: Callable[[], None]
    ) -> NoReturn:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.dup2(stdin, 0)
            confine()
            watch.become(self._job.variables)
        finally:
            os._exit(CANNOT_EXECUTE)

    def _follow(
        self, watch: Watch, tracer: Tracer, output: int, seconds: float, is_ending: bool = False
    ) -> None:
        """Return when the command has ended, is stuck, or has run for this long."""
        descriptors = [*watch.channels, output, self._wakeup]
        if not is_ending:
            descriptors.append(self._lifeline)
        deadline = time.monotonic() + seconds
        while self._status is None and time.monotonic() < deadline:
            ready = select.select(descriptors, [], [], TICK)[0]
            if self._lifeline in ready:
                raise Abandoned
            if self._wakeup in ready:
                os.read(self._wakeup, 4096)
            if ended := reap(tracer.root, tracer):
                self._status = ended.status
            if select.select([output], [], [], 0)[0]:
                self._output = (self._output + os.read(output, 1 << 20))[-OUTPUT_BYTES:]
            watch.read_events()
            watch.look(tracer)
            if not is_ending and self._is_stuck(watch):
                watch.note_waiting(tracer)
                return

    def _is_stuck(self, watch: Watch) -> bool:
        return watch.stuck_seconds >= self._job.stuck_seconds

    def _ask_to_end(self, watch: Watch, tracer: Tracer, output: int) -> None:
        """Give the command time to finish what it writes. One that is stuck writes nothing."""
        tracer.before_interruption = lambda: None
        if self._status is None and not self._is_stuck(watch):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(tracer.root, signal.SIGTERM)
            self._follow(watch, tracer, output, GRACE_SECONDS, is_ending=True)

    def _record(self, program: Program) -> Run:
        run = run_of(replace(program, output=self._output.decode(errors="replace")), self._status)
        if run.passed and run.status is None and not self._job.passes_after:
            return replace(run, outcome="hang")
        return run


def run_of(program: Program, status: int | None) -> Run:
    """Return how a watched program ended. `status` is None if it had not."""
    run = Run((), "ok", output=program.output, program=program)
    # A parent may well exit with 0, or wait for ever, after it has lost a worker.
    lost_workers = [
        crash
        for crash in program.crashes
        if crash.is_python and (crash.signal != "SIGKILL" or crash.out_of_memory)
    ]
    if program.was_stuck and status != 0 and not lost_workers:
        return replace(run, outcome="hang", status=status)
    if status and status < 0:
        return replace(run, outcome="signal", signal=signal_name(-status))
    if lost_workers:
        return replace(run, outcome="signal", signal=lost_workers[0].signal, status=status)
    return replace(run, outcome="exit" if status else "ok", status=status)
