"""The few Linux calls that Python's standard library lacks."""

import ctypes
import os
import signal
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_PTRACE_GETEVENTMSG = 0x4201
_libc = ctypes.CDLL(None, use_errno=True)


def die_with_parent(by: signal.Signals = signal.SIGKILL) -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(by))


def adopt_orphans() -> None:
    """Become the parent of any descendant that daemonises, so that none can slip away."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def ptrace(request: int, thread: int, data: int = 0) -> bool:
    """False if it is denied, or the thread is gone."""
    return bool(_libc.ptrace(request, thread, None, ctypes.c_ulong(data)) == 0)


def event_message(thread: int) -> int:
    """For a traced thread that has stopped at a fork, the child; at its exit, the status."""
    status = ctypes.c_ulong()
    ptrace(_PTRACE_GETEVENTMSG, thread, ctypes.addressof(status))
    return status.value


def read_proc(pid: int, name: str) -> bytes:
    """Empty once the process is gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def proc_link(pid: int, name: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return ""


def proc_status(pid: int) -> dict[str, str]:
    rows = read_proc(pid, "status").decode(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (row.partition(":") for row in rows)}


def has_signal(status: dict[str, str], number: int, *masks: str) -> bool:
    """Whether any of these masks of a `proc_status` holds the signal."""
    return any(int(status.get(mask, "0"), 16) >> (number - 1) & 1 for mask in masks)


def threads(pid: int) -> list[int]:
    try:
        return sorted(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []
