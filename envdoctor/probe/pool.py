"""Run jobs side by side, within the machine's CPUs and memory."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing.connection import Connection

import psutil

from envdoctor.errors import Stopped
from envdoctor.model.trial import Run
from envdoctor.probe import limits
from envdoctor.probe.job import Job
from envdoctor.probe.script.supervisor import MOST_STRETCH
from envdoctor.probe.warden import start_warden

SPARE_SECONDS = 120  # for a warden to read stacks and parse a trace
MEMORY_SHARE = 0.9


class _Warden:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = psutil.Process(start_warden(theirs.fileno()))
        self._line = Connection(os.dup(self._socket.fileno()))

    def run(self, job: Job) -> Run:
        longest = job.timeout * MOST_STRETCH * (len(job.lines) + 2) + SPARE_SECONDS
        answer = None
        with contextlib.suppress(EOFError, OSError):
            self._line.send(job)
            if self._line.poll(min(longest, 1e6)):
                answer = self._line.recv()
        if isinstance(answer, Run):
            return answer
        if answer is None:
            raise Stopped("the process that watches the experiments was lost")
        raise Stopped(f"an experiment could not be started: {answer}")

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        try:
            self._process.wait(10)
        except psutil.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._line.close()
        self._socket.close()


class Pool:
    def __init__(self, jobs: int | None = None) -> None:
        self.jobs = jobs or limits.cpus()
        self._executor = ThreadPoolExecutor(self.jobs)
        # All are forked now, while this process is small and has no other thread.
        self._wardens = [_Warden() for _ in range(self.jobs)]
        self._idle = list(self._wardens)
        self._room = threading.Condition()
        self._running = 0
        self._exclusive = False
        self._closed = False
        self._memory = int(limits.free_memory() * MEMORY_SHARE)
        self._peak = 0

    def submit(self, job: Job) -> Future[Run]:
        return self._executor.submit(self._run, job)

    def close(self) -> None:
        """End every trial that is still running."""
        with self._room:
            self._closed = True
            self._room.notify_all()
        for warden in self._wardens:
            warden.hang_up()
        self._executor.shutdown(cancel_futures=True)
        for warden in self._wardens:
            warden.close()

    def _run(self, job: Job) -> Run:
        with self._admission(job.exclusive) as warden:
            run = warden.run(replace(job, memory=job.memory or self._memory))
            self._peak = max(self._peak, run.peak_memory)
            return run

    @contextlib.contextmanager
    def _admission(self, exclusive: bool) -> Iterator[_Warden]:
        def has_room() -> bool:
            if self._closed or not self._running:
                return True
            fits = (self._running + 1) * self._peak <= self._memory
            return fits and not exclusive and not self._exclusive

        with self._room:
            self._room.wait_for(has_room)
            if self._closed:
                raise Stopped("the scan has ended")
            warden = self._idle.pop()
            self._running, self._exclusive = self._running + 1, exclusive
        try:
            yield warden
        finally:
            with self._room:
                self._idle.append(warden)
                self._running, self._exclusive = self._running - 1, False
                self._room.notify_all()
