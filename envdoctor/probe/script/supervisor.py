"""Watch one trial to its end, and leave nothing of it running."""

import contextlib
import os
import select
import shutil
import signal
import time
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import psutil

from envdoctor.model.experiment import Observe
from envdoctor.model.trial import EXIT, Outcome, Run, Trace, signal_name
from envdoctor.probe import limits
from envdoctor.probe.in_target.driver import THREAD_SECONDS
from envdoctor.probe.job import Job
from envdoctor.probe.ptrace.syscalls import has_signal, proc_status, read_proc
from envdoctor.probe.ptrace.tracer import WAIT_ALL, Tracer
from envdoctor.probe.script.events import Events
from envdoctor.probe.script.launch import ACCESSES, CHANNEL, FILES, TRACE, launch
from envdoctor.probe.script.loader_trace import parse_trace
from envdoctor.source.names import names_in

OUTPUT_BYTES = 32 * 1024  # the end of the output is kept
TRACE_BYTES = 1024**3
MOST_STRETCH = 10  # how many timeouts a line may take while it only waits for a CPU
START_SECONDS = 10  # for the interpreter to reach the first line
TICK = 0.1
MOST_FORKS = 2  # whose stacks are read when their parent hangs


class Abandoned(Exception):
    """envdoctor has gone away, or wants no more."""


class Ended(NamedTuple):
    status: int  # negative for a signal
    peak_memory: int
    cpu_seconds: float


class Supervisor:
    def __init__(self, job: Job, scratch: Path, lifeline: int, wakeup: int) -> None:
        """Take `lifeline`, readable when envdoctor ends, and `wakeup`, readable on SIGCHLD."""
        self._job, self._scratch = job, scratch
        self._lifeline, self._wakeup = lifeline, wakeup
        self._events = Events(job.originals)
        self._output = b""
        self._pid = 0
        self._tracer: Tracer | None = None
        self._status: int | None = None
        self._peak = 0
        self._cpu_seconds = 0.0
        self._out_of_memory = False
        self._survives_sigterm = False

    def run(self, confine: Callable[[], None]) -> Run:
        (self._scratch / FILES).mkdir()
        os.mkfifo(self._scratch / CHANNEL)
        kills, began = limits.memory_kills(), time.monotonic()
        with contextlib.ExitStack() as cleanup:
            channel = os.open(self._scratch / CHANNEL, os.O_RDWR)
            (output, output_end), (gate, gate_end) = os.pipe(), os.pipe()
            for descriptor in (channel, output, output_end, gate, gate_end):
                cleanup.callback(os.close, descriptor)
            cleanup.callback(kill_descendants)
            self._pid = launch(self._job, self._scratch, output_end, gate, confine)
            if Observe.STACKS in self._job.observe:
                self._tracer = Tracer(self._pid)
            os.write(gate_end, b".")
            self._watch(channel, output)
            if self._status is None:
                self._note_hang(self._events.pid or self._pid)
            kill_descendants()
            while self._read(select.select([channel, output], [], [], 0)[0], channel, output):
                pass
        if self._status == -signal.SIGKILL and limits.memory_kills() > kills:
            self._out_of_memory = True
        return self._record(time.monotonic() - began)

    def _note_hang(self, pid: int) -> None:
        masks = ("SigCgt", "SigIgn", "SigBlk")
        self._survives_sigterm = has_signal(proc_status(pid), signal.SIGTERM, *masks)
        if self._tracer and self._tracer.attached:
            waiting = (pid, *_forks_of(pid)[:MOST_FORKS])
            self._tracer.crashes += map(self._tracer.where_it_waits, waiting)

    def _watch(self, channel: int, output: int) -> None:
        """Return when the process has ended, or has spent too long in one line."""
        progress, began, delay, checked = -1, 0.0, 0.0, 0.0
        while self._status is None:
            ready = select.select([channel, output, self._wakeup, self._lifeline], [], [], TICK)[0]
            if self._lifeline in ready:
                raise Abandoned
            if self._wakeup in ready:
                os.read(self._wakeup, 4096)
            self._read(ready, channel, output)
            if ended := reap(self._pid, self._tracer):
                self._status, self._peak, self._cpu_seconds = ended
            now = time.monotonic()
            # Not a mere difference: a package may start Python again and again.
            if len(self._events.offsets) > progress:
                progress, began, delay = len(self._events.offsets), now, self._cpu_delay()
            if self._status is None and now - checked >= TICK:
                checked = now
                self._enforce_limits()
                # On a busy machine, time spent waiting for a CPU is not the package's.
                spent = now - began - max(self._cpu_delay() - delay, 0)
                limit = self._limit()
                if spent > limit or now - began > MOST_STRETCH * limit:
                    return

    def _limit(self) -> float:
        job, events = self._job, self._events
        if job.is_plain:
            return job.timeout
        if not events.pid:
            return max(job.timeout, START_SECONDS)
        if events.exception:
            return job.patience.get(EXIT, job.timeout)
        line = (*job.lines, EXIT)[len(events.effects)]
        if events.is_pausing:
            return job.timeout + THREAD_SECONDS
        return job.patience.get(line, job.timeout)

    def _read(self, ready: list[int], channel: int, output: int) -> bool:
        if channel in ready:
            self._events.feed(os.read(channel, 1 << 20))
        if output in ready:
            self._output = (self._output + os.read(output, 1 << 20))[-OUTPUT_BYTES:]
        return bool(ready)

    def _cpu_delay(self) -> float:
        fields = read_proc(self._events.pid or self._pid, "schedstat").split()
        if not fields:
            return 0.0
        return int(fields[1]) / 1e9

    def _enforce_limits(self) -> None:
        pid = self._events.pid or self._pid
        used = int(proc_status(pid).get("RssAnon", "0").split()[0]) * 1024
        if self._job.memory and used > self._job.memory:
            self._out_of_memory = True
            os.killpg(self._pid, signal.SIGKILL)
        trace = self._scratch / f"{TRACE}.{pid}"
        if self._job.is_traced and trace.exists() and trace.stat().st_size > TRACE_BYTES:
            os.truncate(trace, TRACE_BYTES)

    def _record(self, seconds: float) -> Run:
        events, status = self._events, self._status
        outcome, at = self._ending()
        run = Run(
            lines=self._job.lines,
            outcome=outcome,
            at=at,
            exception=events.exception,
            out_of_memory=self._out_of_memory,
            survives_sigterm=self._survives_sigterm,
            died_in_pause=events.is_pausing,
            has_paused=events.has_paused,
            output=self._output.decode(errors="replace"),
            seconds=seconds,
            cpu_seconds=self._cpu_seconds,
            peak_memory=self._peak,
            startup=events.startup,
            effects=tuple(events.effects),
            trace=self._trace(),
        )
        if (accesses := self._scratch / ACCESSES).exists():
            run = replace(run, accesses=zlib.compress(accesses.read_bytes(), level=1))
        if status is not None and status < 0:
            run = replace(run, signal=signal_name(-status))
        else:
            run = replace(run, status=status)
        if tracer := self._tracer:
            run = replace(
                run,
                crashes=tuple(tracer.crashes),
                failed_programs=tuple(dict.fromkeys(tracer.failed_children.values())),
                ptrace_denied=not tracer.attached,
            )
        return _without_inner_modules(run)

    def _ending(self) -> tuple[Outcome, int]:
        """Return the outcome, and the line that was reached."""
        job, events, status = self._job, self._events, self._status
        if events.exception:
            return "exception", events.raised_at
        reached = len(events.effects)
        if job.is_plain or events.finished_in_child:
            reached = len(job.lines)
        if status is None:
            return "hang", reached
        if status < 0:
            return "signal", reached
        if status == 0 and reached == len(job.lines):
            return "ok", reached
        return "exit", reached

    def _trace(self) -> Trace | None:
        events = self._events
        file = self._scratch / f"{TRACE}.{events.pid}"
        # The second start of Python is not traced. On a full disk the trace has holes, which would
        # look like bindings that moved.
        if events.was_restarted or not file.exists() or not shutil.disk_usage(self._scratch).free:
            return None
        with file.open("rb") as rows:
            trace = parse_trace(rows, events.pid, events.offsets, self._job.originals)
        return trace if trace.constructors else None


def _forks_of(pid: int) -> list[int]:
    """Return the children that have started no other program."""
    try:
        children = psutil.Process(pid).children()
    except psutil.Error:
        return []
    command = read_proc(pid, "cmdline")
    return [child.pid for child in children if read_proc(child.pid, "cmdline") == command]


def _without_inner_modules(run: Run) -> Run:
    """Return a passing order's run without the submodules that no line names.

    Ten thousand module names for each of hundreds of passing orders are too many to hold.
    """
    if len(run.lines) == 1 or not run.passed:
        return run
    named = {name for line in run.lines for name in names_in(line).imports}
    effects = []
    for of_line in run.effects:
        kept = {name: None for name in of_line.modules if name in named or "." not in name}
        effects.append(replace(of_line, modules=kept))
    return replace(run, effects=tuple(effects))


def reap(root: int, tracer: Tracer | None) -> Ended | None:
    """Take in what has become of every descendant. None unless `root` has ended."""
    ended = None
    for _ in range(1000):  # a storm of signals must not keep us from the clock
        try:
            pid, status, usage = os.wait4(-1, os.WNOHANG | WAIT_ALL)
        except ChildProcessError:
            break
        if not pid:
            break
        if tracer:
            tracer.handle(pid, status)
        if pid == root and not os.WIFSTOPPED(status):
            code = os.waitstatus_to_exitcode(status)
            ended = Ended(code, usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime)
    return ended


def kill_descendants() -> None:
    """Kill all that the trial has left. Orphans come back to us, so no child may remain."""
    for _ in range(2000):
        try:
            while (found := os.waitpid(-1, os.WNOHANG | WAIT_ALL))[0]:
                if os.WIFSTOPPED(found[1]):
                    Tracer.release(found[0])
        except ChildProcessError:
            return
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.002)
