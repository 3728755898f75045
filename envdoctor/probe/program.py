"""Run the user's real program once, passing everything through, and note how it ends.

It is never given LD_DEBUG: after it closes its descriptors, the trace would land in its next file.
"""

import contextlib
import os
import select
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envdoctor.errors import UsageError
from envdoctor.model.trial import Crash
from envdoctor.probe import limits
from envdoctor.probe.events import mapped_libraries
from envdoctor.probe.journal import Journal
from envdoctor.probe.system import proc_status, read_proc
from envdoctor.probe.tracer import WAIT_ALL, Tracer

CRASH_HANDLER_SECONDS = 20  # for a child that is still writing its own crash log
_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_FROM_THE_TERMINAL = 0x80  # SI_KERNEL: the program is in our process group, and got it too
_TICK = 0.05


@dataclass
class Program:
    command: Sequence[str]
    began: float = field(default_factory=time.time)
    pid: int = 0
    status: int = 0  # negative for a signal
    journal: Journal = field(default_factory=Journal)
    crashes: list[Crash] = field(default_factory=list)
    failed_children: Sequence[int] = ()
    libraries: tuple[str, ...] = ()  # as last seen
    was_traced: bool = False
    out_of_memory: bool = False


def watch_program(command: Sequence[str]) -> Program:
    if not shutil.which(command[0]):
        raise UsageError(
            f"cannot run {command[0] or repr('')}: no such program, or it is not executable"
        )
    program, kills = Program(command), limits.memory_kills()
    with _channel() as (path, channel):
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
        gate, gate_end = os.pipe()
        if not (pid := os.fork()):
            _become(command, path, gate, mask)
        program.pid = pid
        # A tracer is a thread: when it ends, the kernel lets go of any daemon that lives on.
        tracer = threading.Thread(target=_trace, args=(program, gate_end), daemon=True)
        tracer.start()
        _attend(program, tracer, channel)
        for descriptor in (gate, gate_end):
            os.close(descriptor)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    program.out_of_memory = program.status == -signal.SIGKILL and limits.memory_kills() > kills
    deadline = time.monotonic() + CRASH_HANDLER_SECONDS
    while time.monotonic() < deadline and any(map(_is_alive, program.crashes)):
        time.sleep(_TICK)
    return program


@contextlib.contextmanager
def _channel() -> Iterator[tuple[str, list[int]]]:
    """With nowhere to put it, the program still runs, and only its imports go unseen."""
    with contextlib.ExitStack() as cleanup:
        path, descriptors = "", []
        with contextlib.suppress(OSError):
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="envdoctor-"))
            os.mkfifo(path := os.path.join(folder, "events"))
            descriptors.append(os.open(path, os.O_RDWR))
            cleanup.callback(os.close, descriptors[0])
        yield path, descriptors


def _become(
    command: Sequence[str], channel: str, gate: int, mask: set[int | signal.Signals]
) -> None:
    try:
        os.read(gate, 1)
        hook = str(Path(__file__).with_name("hook"))
        path = os.pathsep.join(filter(None, (hook, os.environ.get("PYTHONPATH"))))
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a shell does not
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.execvpe(
            command[0],
            list(command),
            os.environ | {"PYTHONPATH": path, "ENVDOCTOR_CHANNEL": channel},
        )
    except OSError as error:
        os.write(2, os.fsencode(f"envdoctor: cannot run {command[0]}: {error.strerror}\n"))
    finally:
        os._exit(126)


def _trace(program: Program, gate: int) -> None:
    tracer = Tracer(program.pid)
    program.was_traced, program.crashes = tracer.attached, tracer.crashes
    program.failed_children = tracer.failed_children
    os.write(gate, b".")
    while True:
        thread, status = os.waitpid(-1, WAIT_ALL)
        if thread == program.pid and not os.WIFSTOPPED(status):
            program.status = os.waitstatus_to_exitcode(status)
            return
        tracer.handle(thread, status)


def _attend(program: Program, tracer: threading.Thread, channel: list[int]) -> None:
    """Forward signals and read the hook's events until the program has ended."""
    mapped, is_alive = 0.0, True
    while is_alive:
        is_alive = tracer.is_alive()  # one more round after the end empties the pipe
        for ready in select.select(channel, [], [], _TICK if is_alive else 0)[0]:
            program.journal.feed(os.read(ready, 1 << 20))
        received = signal.sigtimedwait(_FORWARDED, 0)
        if received and received.si_code != _FROM_THE_TERMINAL and tracer.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.kill(program.pid, received.si_signo)
        if time.monotonic() - mapped > (2 if program.was_traced else 0.25):
            mapped = time.monotonic()
            program.libraries = (
                tuple(mapped_libraries(read_proc(program.pid, "maps"))) or program.libraries
            )


def _is_alive(crash: Crash) -> bool:
    return proc_status(crash.pid).get("State", "Z")[0] not in "ZX"
