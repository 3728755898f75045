"""Look at a traced process that has just made an exec, before its first instruction."""

import contextlib
import functools
import os
import re
import struct

from envdoctor.probe.ptrace.syscalls import proc_link, read_proc, read_registers, write_registers

# Where the stack pointer lies among the general registers (sys/user.h).
_STACK_POINTER = {"x86_64": 19, "aarch64": 31}.get(os.uname().machine)
CAN_ADD_TO_PYTHON_PATH = _STACK_POINTER is not None

_WORD = struct.Struct("Q")
_STACK_ALIGNMENT = 16
_PYTHON = re.compile(r"(platform-)?python(3[.\d]*[dmt]*)?")
_IGNORES_THE_HOOK = re.compile(r"-[bBdhiOPqRsuvVx]*[EIS]")
_TAKES_A_VALUE = ("-W", "-X", "--check-hash-based-pycs")
_SANITIZER = re.compile(rb"__(hwa|a|l)san_init|lib(hwa|a|l)san\.so|libclang_rt\.(hwa|a|l)san")
_HEAD_BYTES = 1024**2  # of a program, which hold the names of its libraries and symbols


def is_python(pid: int) -> bool:
    """Return whether it is a Python 3 that will read PYTHONPATH and import sitecustomize."""
    if not _PYTHON.fullmatch(os.path.basename(proc_link(pid, "exe"))):
        return False
    words = iter(os.fsdecode(read_proc(pid, "cmdline")).split("\0")[1:])
    for word in words:
        if _IGNORES_THE_HOOK.match(word):
            return False
        if word in _TAKES_A_VALUE:
            next(words, None)
        elif not word.startswith("-") or word.startswith(("-c", "-m")):
            break
    return True


def is_sanitized(pid: int) -> bool:
    """Return whether it runs under AddressSanitizer or LeakSanitizer."""
    preloaded = [row for row in _variables(pid) if row.startswith(b"LD_PRELOAD=")]
    return any(map(_SANITIZER.search, preloaded)) or _is_built_with_sanitizer(proc_link(pid, "exe"))


def add_to_python_path(pid: int, folder: str) -> None:
    """Put a folder first on the PYTHONPATH of this process alone, whatever started it.

    The kernel leaves argc, argv, envp and the auxiliary vector at the stack pointer
    (fs/binfmt_elf.c). They are written again a little lower, with the new variable behind them.
    /proc/PID/environ does not change, and from there the hook puts the old value back.
    """
    registers = read_registers(pid)
    if _STACK_POINTER is None or len(registers) <= _STACK_POINTER:
        return
    variables = _variables(pid)
    place = next((n for n, row in enumerate(variables) if row.startswith(b"PYTHONPATH=")), None)
    entry = b"PYTHONPATH=" + os.fsencode(folder)
    if place is not None and (old := variables[place].partition(b"=")[2]):
        entry += b":" + old
    arguments = read_proc(pid, "cmdline").count(b"\0")
    first_variable = 1 + arguments + 1
    size = (first_variable + len(variables) + 1) * _WORD.size + len(read_proc(pid, "auxv"))
    room = _WORD.size + len(entry) + 1
    start = (registers[_STACK_POINTER] - room) // _STACK_ALIGNMENT * _STACK_ALIGNMENT
    with contextlib.suppress(OSError), open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        vector = os.pread(memory.fileno(), size, registers[_STACK_POINTER])
        words = [word for (word,) in _WORD.iter_unpack(vector)]
        if words[:1] != [arguments]:  # it is not a 64-bit program
            return
        if place is None:
            place = len(variables)
            words.insert(first_variable + place, 0)
        words[first_variable + place] = start + len(words) * _WORD.size
        os.pwrite(memory.fileno(), b"".join(map(_WORD.pack, words)) + entry + b"\0", start)
        registers[_STACK_POINTER] = start
        write_registers(pid, registers)


def _variables(pid: int) -> list[bytes]:
    return read_proc(pid, "environ").split(b"\0")[:-1]


@functools.lru_cache(maxsize=256)
def _is_built_with_sanitizer(program: str) -> bool:
    try:
        with open(program, "rb") as file:
            return bool(_SANITIZER.search(file.read(_HEAD_BYTES)))
    except OSError:
        return False
