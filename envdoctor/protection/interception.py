"""Have the kernel ask us before a process tree changes any file (seccomp_unotify(2), Linux 5.5).

It needs no privilege, and Docker's default filter allows it. It is there to stop accidents: a
program that means to get past it can.
"""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import select
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

PROBE_SECONDS = 20
LONGEST_PATH = 4096


class Effect(Enum):
    ENTRY = auto()  # a name is made, renamed or removed, so a link of that name is not followed
    NEW_FOLDER = auto()
    CONTENT = auto()  # a file's bytes, mode, owner or times change
    TRUNCATION = auto()  # the same, and its bytes are dropped first
    OPEN_FILE = auto()  # the mode, owner or times of a file that is open already


class Write(NamedTuple):
    path: str  # absolute
    effect: Effect


class _Call(NamedTuple):
    """A system call that changes files. Its arguments are given by their positions."""

    numbers: tuple[int, int | None]  # on x86-64, and on aarch64
    effect: Effect
    targets: tuple[tuple[int | None, int | None], ...]  # each a descriptor and a path from it
    open_flags: int | None = None


_PATH, _AT, _DESCRIPTOR = ((None, 0),), ((0, 1),), ((0, None),)
# The numbers are from arch/x86/entry/syscalls/syscall_64.tbl and asm-generic/unistd.h.
_CALLS = {
    "open": _Call((2, None), Effect.CONTENT, _PATH, open_flags=1),
    "openat": _Call((257, 56), Effect.CONTENT, _AT, open_flags=2),
    "creat": _Call((85, None), Effect.TRUNCATION, _PATH),
    "truncate": _Call((76, 45), Effect.CONTENT, _PATH),
    "chmod": _Call((90, None), Effect.CONTENT, _PATH),
    "fchmodat": _Call((268, 53), Effect.CONTENT, _AT),
    "chown": _Call((92, None), Effect.CONTENT, _PATH),
    "lchown": _Call((94, None), Effect.CONTENT, _PATH),
    "fchownat": _Call((260, 54), Effect.CONTENT, _AT),
    "utime": _Call((132, None), Effect.CONTENT, _PATH),
    "utimes": _Call((235, None), Effect.CONTENT, _PATH),
    "futimesat": _Call((261, None), Effect.CONTENT, _AT),
    "utimensat": _Call((280, 88), Effect.CONTENT, _AT),
    "setxattr": _Call((188, 5), Effect.CONTENT, _PATH),
    "lsetxattr": _Call((189, 6), Effect.CONTENT, _PATH),
    "removexattr": _Call((197, 14), Effect.CONTENT, _PATH),
    "lremovexattr": _Call((198, 15), Effect.CONTENT, _PATH),
    "fchmod": _Call((91, 52), Effect.OPEN_FILE, _DESCRIPTOR),
    "fchown": _Call((93, 55), Effect.OPEN_FILE, _DESCRIPTOR),
    "fsetxattr": _Call((190, 7), Effect.OPEN_FILE, _DESCRIPTOR),
    "fremovexattr": _Call((199, 16), Effect.OPEN_FILE, _DESCRIPTOR),
    "mkdir": _Call((83, None), Effect.NEW_FOLDER, _PATH),
    "mkdirat": _Call((258, 34), Effect.NEW_FOLDER, _AT),
    "rmdir": _Call((84, None), Effect.ENTRY, _PATH),
    "unlink": _Call((87, None), Effect.ENTRY, _PATH),
    "unlinkat": _Call((263, 35), Effect.ENTRY, _AT),
    "mknod": _Call((133, None), Effect.ENTRY, _PATH),
    "mknodat": _Call((259, 33), Effect.ENTRY, _AT),
    "link": _Call((86, None), Effect.ENTRY, ((None, 1),)),
    "linkat": _Call((265, 37), Effect.ENTRY, ((2, 3),)),
    "symlink": _Call((88, None), Effect.ENTRY, ((None, 1),)),
    "symlinkat": _Call((266, 36), Effect.ENTRY, ((1, 2),)),
    "rename": _Call((82, None), Effect.ENTRY, ((None, 0), (None, 1))),
    "renameat": _Call((264, 38), Effect.ENTRY, ((0, 1), (2, 3))),
    "renameat2": _Call((316, 276), Effect.ENTRY, ((0, 1), (2, 3))),
    "bind": _Call((49, 200), Effect.ENTRY, ((None, 1),)),
}
# io_uring_setup, openat2, fchmodat2, setxattrat and removexattrat. They are so new that their
# callers fall back on the calls above when the kernel says that it lacks them.
_HIDDEN_CALLS = (425, 437, 452, 463, 466)
_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_UNIX_FAMILY = struct.pack("H", socket.AF_UNIX)
_AT_FDCWD = -100


class _Machine(NamedTuple):
    column: int  # of _Call.numbers
    audit_arch: int
    seccomp_call: int


_MACHINES = {"x86_64": _Machine(0, 0xC000003E, 317), "aarch64": _Machine(1, 0xC00000B7, 277)}

# From linux/filter.h, linux/seccomp.h and linux/prctl.h.
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_AT, _ARCH_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_NO_SLOWDOWN, _NEW_LISTENER, _IGNORE_SIGNALS_ONCE_RECEIVED = 4, 8, 32
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_QUESTION, _ANSWER = struct.Struct("QI4xi12x6Q"), struct.Struct("QqiI")
_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def intercepting(allows: Callable[[Write], bool]) -> Iterator[Callable[[], None]]:
    """Yield a function for one child to call before its exec.

    From then on, each write of that child or its descendants fails with EROFS unless it is allowed.
    """
    ours, theirs = socket.socketpair()
    thread = threading.Thread(target=_answer_questions, args=(ours, allows))
    thread.start()
    with ours, theirs:
        try:
            yield functools.partial(_install_filter, theirs)
        finally:
            theirs.shutdown(socket.SHUT_RDWR)
            thread.join()


@functools.cache
def can_intercept() -> bool:
    """Return whether writes can be intercepted, by trying that on a shell.

    An old kernel, another listener or a ban on reading memory prevents it.
    """
    seen: list[Write] = []

    def note(write: Write) -> bool:
        seen.append(write)
        return True

    with (
        contextlib.suppress(OSError, subprocess.SubprocessError),
        intercepting(note) as install,
    ):
        argv = ["/bin/sh", "-c", f": >{os.devnull}"]
        subprocess.run(argv, env={}, preexec_fn=install, timeout=PROBE_SECONDS, check=True)
        return bool(seen)
    return False


def _install_filter(line: socket.socket) -> None:
    machine = _MACHINES[os.uname().machine]
    code = ctypes.create_string_buffer(b"".join(_filter(machine)))
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
    _libc.prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    for flags in (_IGNORE_SIGNALS_ONCE_RECEIVED, 0):  # the first is from Linux 5.19
        flags |= _NO_SLOWDOWN | _NEW_LISTENER
        listener = _libc.syscall(machine.seccomp_call, _SET_MODE_FILTER, flags, program)
        if listener >= 0:
            socket.send_fds(line, [b"."], [listener])
            os.close(listener)
            return
    raise OSError(ctypes.get_errno(), "no seccomp filter could be installed")


def _filter(machine: _Machine) -> Iterator[bytes]:
    def row(operation: int, value: int, if_so: int = 0, if_not: int = 0) -> bytes:
        return struct.pack("HBBI", operation, if_so, if_not, value)

    yield row(_LOAD, _ARCH_AT) + row(_IF_EQUAL, machine.audit_arch, if_so=1) + row(_RETURN, _ALLOW)
    yield row(_LOAD, _NUMBER_AT)
    for number in _HIDDEN_CALLS:
        yield row(_IF_EQUAL, number, if_not=1) + row(_RETURN, _FAIL | errno.ENOSYS)
    for number, call in _calls_by_number().items():
        if call.open_flags is None:
            yield row(_IF_EQUAL, number, if_not=1) + row(_RETURN, _ASK)
        else:
            yield row(_IF_EQUAL, number, if_not=4) + row(_LOAD, _ARGUMENTS_AT + 8 * call.open_flags)
            yield row(_IF_ANY_BIT, _WRITING_FLAGS, if_not=1) + row(_RETURN, _ASK)
            yield row(_RETURN, _ALLOW)
    yield row(_RETURN, _ALLOW)


@functools.cache
def _calls_by_number() -> dict[int, _Call]:
    column = _MACHINES[os.uname().machine].column
    return {number: call for call in _CALLS.values() if (number := call.numbers[column])}


def _answer_questions(line: socket.socket, allows: Callable[[Write], bool]) -> None:
    """Take the listener from the line, and serve it until the line is shut down."""
    for listener in socket.recv_fds(line, 1, 1)[1]:
        waiting = select.poll()
        waiting.register(line, select.POLLIN)
        waiting.register(listener, select.POLLIN)
        try:
            while waiting.poll() == [(listener, select.POLLIN)]:
                with contextlib.suppress(OSError):  # the process has been killed meanwhile
                    _answer(listener, allows)
        finally:
            os.close(listener)


def _answer(listener: int, allows: Callable[[Write], bool]) -> None:
    question = bytearray(_QUESTION.size)
    fcntl.ioctl(listener, _RECEIVE, question)
    identifier, thread, number, *arguments = _QUESTION.unpack(question)
    try:
        writes = list(_writes(_calls_by_number()[number], thread, arguments))
    except OSError:  # a bad address or descriptor, which the kernel reports by itself
        writes = []
    if all(map(allows, writes)):
        fcntl.ioctl(listener, _SEND, _ANSWER.pack(identifier, 0, 0, _CONTINUE))
    else:
        fcntl.ioctl(listener, _SEND, _ANSWER.pack(identifier, 0, -errno.EROFS, 0))


def _writes(call: _Call, thread: int, arguments: list[int]) -> Iterator[Write]:
    effect = call.effect
    if call.open_flags is not None and arguments[call.open_flags] & os.O_TRUNC:
        effect = Effect.TRUNCATION
    for descriptor_at, path_at in call.targets:
        descriptor, path = _AT_FDCWD, b""
        if descriptor_at is not None:
            descriptor = ctypes.c_int(arguments[descriptor_at]).value
        if path_at is not None and arguments[path_at]:
            path = _read_memory(thread, arguments[path_at])
        if call is _CALLS["bind"]:  # only a Unix socket with a name makes a file
            family, path = path[:2], path[2:]
            if family != _UNIX_FAMILY or path.startswith(b"\0"):
                continue
        name = os.fsdecode(path.partition(b"\0")[0])
        if not name.startswith("/"):
            start = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
            name = os.path.join(os.readlink(f"/proc/{thread}/{start}"), name)
        yield Write(name, effect if path else Effect.OPEN_FILE)


def _read_memory(thread: int, address: int) -> bytes:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), LONGEST_PATH, min(address, sys.maxsize))
