"""What a thread that has stopped at a fatal signal did wrong, as its address shows."""

import contextlib
import os
import platform
import signal
import struct
from collections.abc import Iterator

from envdoctor.model.stack import Frame
from envdoctor.probe.ptrace.stacks import frame_at
from envdoctor.probe.ptrace.syscalls import Position, read_position, read_registers, signal_info

NULL_PAGE = 64 * 1024  # nothing is mapped below this (vm.mmap_min_addr)
NEAR_THE_STACK = 1024**2  # the gap that the kernel keeps below a stack
OUT_OF_STACK = "ran out of stack, as in a recursion with no end"
STACK_READ = 64 * 1024  # of one that has overflowed; this holds more frames than a report shows
_SEGV_ACCERR, _SI_KERNEL = 2, 0x80
_LINK_REGISTER = 30  # of aarch64


def describe_fault(thread: int, number: int, position: Position) -> str:
    """Return "" if the signal was sent, as by abort(), or says nothing more."""
    code, address = signal_info(thread)
    if code <= 0 or number not in (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE):
        return ""
    if number == signal.SIGFPE:
        return "divided an integer by zero"
    if number == signal.SIGBUS:
        return "used a part of a mapped file that is not there, as on a full disk"
    if code == _SI_KERNEL:
        return "used a pointer that holds no address at all"
    if address == position.program_counter:
        return f"called a function through a {'null' if address < NULL_PAGE else 'bad'} pointer"
    if address < NULL_PAGE:
        return "used a null pointer"
    if abs(address - position.stack_pointer) < NEAR_THE_STACK:
        return OUT_OF_STACK
    if address >> 32 in (0, 0xFFFFFFFF):
        return "used a pointer that looks cut to 32 bits"
    if code == _SEGV_ACCERR:
        return "wrote to memory that is read-only, or used some that is protected"
    return "used memory that is not, or no longer, its own"


def innermost_frames(thread: int, position: Position, maps: bytes) -> tuple[Frame, ...]:
    """Return where it is. After a call to an address with no code, that is the caller."""
    frame = frame_at(position.program_counter, maps)
    if not frame.file and (caller := frame_at(_return_address(thread, position), maps)).file:
        return (caller,)
    return (frame,) if position.program_counter else ()


@contextlib.contextmanager
def stack_cut_short(thread: int) -> Iterator[None]:
    """Blank a stretch of the stack for a while, so that an unwinder stops there.

    pystack has no limit, and takes ten seconds over the frames of an endless recursion.
    """
    address = read_position(thread).stack_pointer + STACK_READ
    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError):
            memory = cleanup.enter_context(open(f"/proc/{thread}/mem", "r+b", buffering=0)).fileno()
            cleanup.callback(os.pwrite, memory, os.pread(memory, STACK_READ, address), address)
            os.pwrite(memory, bytes(STACK_READ), address)
        yield


def _return_address(thread: int, position: Position) -> int:
    if platform.machine() == "aarch64":
        return next(iter(read_registers(thread)[_LINK_REGISTER:]), 0)
    try:
        with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
            memory.seek(position.stack_pointer)
            return int(struct.unpack("Q", memory.read(8))[0])
    except (OSError, OverflowError, struct.error):
        return 0
