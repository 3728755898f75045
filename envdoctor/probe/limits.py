"""How much CPU and memory trials may use, counting a container's limits (cgroup v1 and v2)."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from envdoctor.storage import read_or_empty

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cpus() -> int:
    count = len(os.sched_getaffinity(0))
    for folder in _cgroups("cpu"):
        words = read_or_empty(folder / "cpu.max").split() or [
            read_or_empty(folder / f"cpu.cfs_{name}_us").strip() for name in ("quota", "period")
        ]
        if all(word.isdigit() for word in words):
            count = min(count, math.ceil(int(words[0]) / int(words[1])))
    return count


def free_memory() -> int:
    free: int = psutil.virtual_memory().available
    for folder in _cgroups("memory"):
        limit = (
            read_or_empty(folder / "memory.max") or read_or_empty(folder / "memory.limit_in_bytes")
        ).strip()
        if limit.isdigit():
            # The group's usage counts the page cache, which the kernel gives back on demand.
            used = _counter(folder / "memory.stat", "anon|total_rss")
            free = min(free, int(limit) - used)
    return max(free, 0)


def memory_kills() -> int:
    """Return how many processes the kernel has killed for memory since it started."""
    return _counter(Path("/proc/vmstat"), "oom_kill")


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield our cgroup and those above it, since the tightest limit holds."""
    for row in read_or_empty(MEMBERSHIP).splitlines():
        _, controllers, path = row.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (CGROUPS / controllers / folder for folder in (group, *group.parents))


def _counter(file: Path, name: str) -> int:
    match = re.search(rf"^(?:{name}) (\d+)$", read_or_empty(file), re.MULTILINE)
    return int(match[1]) if match else 0
