"""What a thread is waiting for, as the kernel shows in /proc."""

import os
import platform
import re
import struct
from collections.abc import Iterator

from envdoctor.probe.ptrace.syscalls import proc_link, read_proc

MOST_DESCRIPTORS = 1024  # in one call
# The calls in which a thread can wait for ever, by their numbers in the kernel's tables.
_CALLS = {
    "x86_64": {
        0: "read",
        1: "read",
        7: "poll",
        23: "select",
        61: "child",
        202: "futex",
        232: "epoll",
        247: "child",
        270: "select",
        271: "ppoll",
        281: "epoll",
    },
    "aarch64": {
        22: "epoll",
        63: "read",
        64: "read",
        72: "select",
        73: "ppoll",
        95: "child",
        98: "futex",
        260: "child",
    },
}.get(platform.machine(), {})
_REGION = re.compile(rb"^(\w+)-(\w+) \S+ \S+ \S+ \d+ *(.*)$", re.MULTILINE)


def waits_for_its_own(pid: int, thread: int, outside: set[str]) -> bool:
    """Return whether only another part of the program can wake the thread.

    So it has no timer, and waits for no socket, terminal or device, nor for any of the `outside`
    pipes.
    """
    call, arguments = _current_call(pid, thread)
    if call == "child":
        return True
    if call == "futex":
        return not arguments[3]
    descriptors = _descriptors_without_timer(pid, call, arguments)
    links = {proc_link(pid, f"fd/{descriptor}") for descriptor in descriptors}
    is_inner = (link.startswith(("pipe:", "anon_inode:[eventfd]")) for link in links)
    return bool(links) and all(is_inner) and links.isdisjoint(outside)


def waits_for_the_gil(pid: int, thread: int) -> bool:
    """Return whether the thread waits on a lock among the interpreter's own variables.

    That is taken for the GIL, whose waiters wake every 5 ms without getting anywhere.
    """
    call, arguments = _current_call(pid, thread)
    if call != "futex":
        return False
    owner = b""
    for start, end, path in _REGION.findall(read_proc(pid, "maps")):
        if int(start, 16) <= arguments[0] < int(end, 16):
            return b"python" in os.path.basename(path or owner) and b"-packages" not in path + owner
        owner = path  # the variables that start as zero follow their file, in a region with no name
    return False


def _current_call(pid: int, thread: int) -> tuple[str | None, list[int]]:
    number, *words = read_proc(pid, f"task/{thread}/syscall").split() or [b""]
    if not number.isdigit():
        return None, []
    return _CALLS.get(int(number)), [int(word, 16) for word in words]


def _descriptors_without_timer(pid: int, call: str | None, arguments: list[int]) -> Iterator[int]:
    def is_for_ever(milliseconds: int) -> bool:
        return bool(milliseconds & 0x80000000)  # it is a negative int

    if call == "read":
        yield arguments[0]
    elif call == "epoll" and is_for_ever(arguments[3]):
        watched = read_proc(pid, f"fdinfo/{arguments[0]}")
        yield from map(int, re.findall(rb"(?m)^tfd: +(\d+)", watched))
    elif (call == "poll" and is_for_ever(arguments[2])) or (call == "ppoll" and not arguments[2]):
        table = _memory(pid, arguments[0], 8 * min(arguments[1], MOST_DESCRIPTORS))
        yield from (descriptor for descriptor, _ in struct.iter_unpack("ii", table))
    elif call == "select" and not arguments[4]:
        count = min(arguments[0], MOST_DESCRIPTORS)
        for address in filter(None, arguments[1:4]):
            bits = int.from_bytes(_memory(pid, address, (count + 7) // 8), "little")
            yield from (descriptor for descriptor in range(count) if bits >> descriptor & 1)


def _memory(pid: int, address: int, size: int) -> bytes:
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            data = os.pread(memory.fileno(), size, address)
    except (OSError, OverflowError):
        return b""
    return data if len(data) == size else b""
