"""Whether a running program still gets anywhere.

It is **idle** while it uses next to no CPU. It is **stuck** while every thread also waits, with no
timer, for something that only the program itself could do. So a sleep, a download and a long
computation are no hang.
"""

import contextlib
import os
import time
from collections.abc import Collection

import psutil

from envdoctor.probe.command.waits import waits_for_its_own, waits_for_the_gil
from envdoctor.probe.ptrace.after_exec import is_python
from envdoctor.probe.ptrace.syscalls import proc_link, proc_status, threads

LOOK_SECONDS = 0.5
IDLE_SHARE = 0.05  # of one CPU


class Activity:
    def __init__(self, root: int) -> None:
        self._root = root
        self._looked = self._busy_at = self._progress_at = time.monotonic()
        self._cpu_seconds: dict[int, float] = {}
        self._wakings: dict[int, str] | None = None
        self.pythons: list[int] = []  # those that were alive at the last look

    @property
    def idle_seconds(self) -> float:
        return self._looked - self._busy_at

    @property
    def stuck_seconds(self) -> float:
        return self._looked - self._progress_at

    def look(self, exiting: Collection[int]) -> None:
        """Sample the processes. `exiting` are the Pythons that are done with their own work."""
        now = time.monotonic()
        if now - self._looked < LOOK_SECONDS:
            return
        parents, cpu_seconds = self._processes()
        used = sum(own - self._cpu_seconds.get(pid, 0) for pid, own in cpu_seconds.items())
        is_idle = cpu_seconds.keys() == self._cpu_seconds.keys()
        is_idle = is_idle and used < IDLE_SHARE * (now - self._looked)
        self.pythons = list(filter(is_python, cpu_seconds))
        # A shell, `timeout` or `uv run` in front of the program only waits for that.
        working = [pid for pid in cpu_seconds if pid in self.pythons or pid not in parents]
        wakings = self._wakings_if_stuck(working, exiting) if is_idle and self.pythons else None
        if wakings is None or wakings != self._wakings:
            self._progress_at = now
        if not is_idle:
            self._busy_at = now
        self._looked, self._cpu_seconds, self._wakings = now, cpu_seconds, wakings

    def _processes(self) -> tuple[set[int], dict[int, float]]:
        """Return the processes that have a child, and the CPU time of each that is alive."""
        parents, cpu_seconds, tree = set(), {}, []
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(self._root)
            tree = [root, *root.children(recursive=True)]
        for process in tree:
            with contextlib.suppress(psutil.Error), process.oneshot():
                if process.status() != psutil.STATUS_ZOMBIE:
                    cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
                    parents.add(process.ppid())
        return parents, cpu_seconds

    def _wakings_if_stuck(self, pids: list[int], exiting: Collection[int]) -> dict[int, str] | None:
        """Return how often each thread has been woken, or None if any may yet wake by itself."""
        outside = {proc_link(self._root, f"fd/{stream}") for stream in range(3)}
        outside |= {proc_link(os.getpid(), f"fd/{stream}") for stream in range(3)}
        wakings = {}
        for pid in pids:
            own = [pid] if pid in exiting else threads(pid)
            for thread in own:
                if waits_for_its_own(pid, thread, outside):
                    wakings[thread] = proc_status(thread).get("voluntary_ctxt_switches", "")
                elif len(own) == 1 or not waits_for_the_gil(pid, thread):
                    return None
        return wakings
