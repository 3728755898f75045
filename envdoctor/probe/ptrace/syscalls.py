"""The few Linux calls that Python's standard library lacks."""

import ctypes
import os
import signal
import struct
from pathlib import Path
from typing import NamedTuple

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_PTRACE_GETEVENTMSG, _PTRACE_GETSIGINFO = 0x4201, 0x4202
_PTRACE_GETREGSET, _PTRACE_SETREGSET = 0x4204, 0x4205
_NT_PRSTATUS = 1  # the set of general registers
_TGKILL = {"x86_64": 234, "aarch64": 131}  # glibc has a function for it only from 2.30
_MOST_REGISTERS = 64
_libc = ctypes.CDLL(None, use_errno=True)


class Position(NamedTuple):
    stack_pointer: int = 0
    program_counter: int = 0


def die_with_parent(by: signal.Signals = signal.SIGKILL) -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(by))


def adopt_orphans() -> None:
    """Become the parent of any descendant that daemonises, so that none can slip away."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def ptrace(request: int, thread: int, data: int = 0, address: int = 0) -> bool:
    """Make a ptrace request. Return False if it is denied, or the thread is gone."""
    return bool(_libc.ptrace(request, thread, ctypes.c_ulong(address), ctypes.c_ulong(data)) == 0)


def event_message(thread: int) -> int:
    """Return the child of a thread that has stopped at a fork, or the status at its exit."""
    status = ctypes.c_ulong()
    ptrace(_PTRACE_GETEVENTMSG, thread, ctypes.addressof(status))
    return status.value


def signal_info(thread: int) -> tuple[int, int]:
    """Return the code of the signal at which a traced thread has stopped, and its first field.

    That is the address of a fault, or else holds the sender.
    """
    info = ctypes.create_string_buffer(128)
    ptrace(_PTRACE_GETSIGINFO, thread, ctypes.addressof(info))
    _number, _errno, code, field = struct.unpack_from("3i4xQ", info)
    return code, field


def signal_sender(thread: int) -> int | None:
    """Return who sent the signal at which a traced thread has stopped, or None for the kernel."""
    code, field = signal_info(thread)
    return field & 0xFFFFFFFF if code <= 0 else None


def signal_main_thread(pid: int, number: int) -> bool:
    """Send the signal to that very thread. Return False if that cannot be done."""
    call = _TGKILL.get(os.uname().machine)
    return call is not None and _libc.syscall(call, pid, pid, number) == 0


def read_registers(thread: int) -> list[int]:
    """Return the registers of a traced thread that has stopped, or nothing if it is gone."""
    words = (ctypes.c_uint64 * _MOST_REGISTERS)()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(words), ctypes.sizeof(words))
    if not ptrace(_PTRACE_GETREGSET, thread, ctypes.addressof(vector), _NT_PRSTATUS):
        return []
    return list(words[: vector[1] // ctypes.sizeof(ctypes.c_uint64)])


def write_registers(thread: int, registers: list[int]) -> None:
    words = (ctypes.c_uint64 * len(registers))(*registers)
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(words), ctypes.sizeof(words))
    ptrace(_PTRACE_SETREGSET, thread, ctypes.addressof(vector), _NT_PRSTATUS)


def read_proc(pid: int, name: str) -> bytes:
    """Return a file of /proc/PID, or nothing once the process is gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def read_position(thread: int) -> Position:
    """Return where a stopped thread is.

    The kernel ends /proc/PID/syscall with this on every architecture.
    """
    fields = read_proc(thread, "syscall").split()
    if len(fields) < 3:
        return Position()
    return Position(int(fields[-2], 16), int(fields[-1], 16))


def proc_link(pid: int, name: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return ""


def proc_status(pid: int) -> dict[str, str]:
    rows = read_proc(pid, "status").decode(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (row.partition(":") for row in rows)}


def has_signal(status: dict[str, str], number: int, *masks: str) -> bool:
    """Return whether any of these masks of a `proc_status` holds the signal."""
    return any(int(status.get(mask, "0"), 16) >> (number - 1) & 1 for mask in masks)


def threads(pid: int) -> list[int]:
    try:
        return sorted(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []
