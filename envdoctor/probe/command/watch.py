"""Watch the user's program through the recorder and ptrace, without changing what it sees.

It is never given LD_DEBUG: after it closes its descriptors, the trace would land in its next file.
"""

import contextlib
import errno
import functools
import marshal
import os
import select
import shutil
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from envdoctor.errors import UsageError
from envdoctor.model.program import Program, PythonProcess
from envdoctor.model.stack import Crash
from envdoctor.probe import limits
from envdoctor.probe.command.activity import Activity
from envdoctor.probe.command.events import Journal
from envdoctor.probe.ptrace.after_exec import CAN_ADD_TO_PYTHON_PATH
from envdoctor.probe.ptrace.syscalls import die_with_parent, read_proc
from envdoctor.probe.ptrace.tracer import Tracer
from envdoctor.probe.script.events import mapped_libraries
from envdoctor.scratch import temporary_folder

CANNOT_EXECUTE = 126  # the status that a shell gives for it
# How often the memory map is read. With ptrace it is read again at a crash.
MAP_SECONDS_TRACED = 2
MAP_SECONDS_UNTRACED = 0.25
IDLE_SECONDS = 1  # after which it is worth a look at where the program waits
MOST_WAITING = 4  # processes, whose stacks are read

_RECORDER = Path(__file__).parents[1] / "in_target/sitecustomize.py"
_TRACED, _UNTRACED = b"t", b"u"


def require_program(command: Sequence[str]) -> None:
    if not shutil.which(command[0]):
        raise UsageError(
            f"cannot run {command[0] or repr('')}: no such program, or it is not executable"
        )


class Watch:
    """Watches one run. The caller forks; the child calls `become`, and the parent `attach`."""

    def __init__(self, command: Sequence[str], startup: Sequence[str] = ()) -> None:
        """Prepare a watch in which each Python runs the sources in `startup` before its own."""
        self._command, self._journal = tuple(command), Journal()
        self._began, self._kills = time.time(), limits.memory_kills()
        self._libraries: tuple[str, ...] = ()
        self._mapped_at = 0.0
        self._waiting: tuple[Crash, ...] = ()
        self._was_stuck = False
        self._cleanup = contextlib.ExitStack()
        self._gate = os.pipe()
        for descriptor in self._gate:
            self._cleanup.callback(os.close, descriptor)
        self._folder: str | None = None
        self.channels: list[int] = []  # to select on
        try:
            self._make_recorder_folder(startup)
        except OSError:  # the program can still run, and only its imports go unseen
            if startup:
                self._cleanup.close()
                raise

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def become(self, variables: Mapping[str, str]) -> NoReturn:
        try:
            die_with_parent()
            if os.read(self._gate[0], 1) == _UNTRACED and self._folder:
                path = filter(None, (self._folder, variables.get("PYTHONPATH")))
                variables = {**variables, "PYTHONPATH": os.pathsep.join(path)}
            _exec_as_a_shell_does(list(self._command), variables)
        except (OSError, ValueError) as error:
            os.write(2, os.fsencode(f"envdoctor: cannot run {self._command[0]}: {error}\n"))
        finally:
            os._exit(CANNOT_EXECUTE)

    def attach(self, pid: int) -> Tracer:
        """Let the child start. This thread must then wait for it, and feed the tracer."""
        tracer = Tracer(pid, self._folder if CAN_ADD_TO_PYTHON_PATH else None)
        self._activity = Activity(pid)
        tracer.before_interruption = functools.partial(self.note_waiting, tracer)
        os.write(
            self._gate[1], _TRACED if tracer.attached and CAN_ADD_TO_PYTHON_PATH else _UNTRACED
        )
        return tracer

    def read_events(self, seconds: float = 0) -> None:
        for channel in select.select(self.channels, [], [], seconds)[0]:
            self._journal.feed(os.read(channel, 1 << 20))

    @property
    def stuck_seconds(self) -> float:
        return self._activity.stuck_seconds

    def note_waiting(self, tracer: Tracer) -> None:
        """Take each Python's stacks, once. A busy program is left alone, as that takes time."""
        if self._waiting or self._activity.idle_seconds < IDLE_SECONDS:
            return
        self._was_stuck = self.stuck_seconds >= IDLE_SECONDS
        if tracer.attached:
            self._waiting = tuple(map(tracer.where_it_waits, self._activity.pythons[:MOST_WAITING]))

    def look(self, tracer: Tracer) -> None:
        """Catch up with the program's activity and its libraries. Call it often."""
        self._activity.look(self._journal.exiting)
        interval = MAP_SECONDS_TRACED if tracer.attached else MAP_SECONDS_UNTRACED
        if time.monotonic() - self._mapped_at > interval:
            self._mapped_at = time.monotonic()
            libraries = tuple(mapped_libraries(read_proc(tracer.root, "maps")))
            self._libraries = libraries or self._libraries

    def record(self, tracer: Tracer, status: int) -> Program:
        self.read_events()
        pythons = {
            pid: self._without_recorder(python) for pid, python in self._journal.pythons.items()
        }
        return Program(
            self._command,
            self._began,
            tracer.root,
            status,
            pythons,
            self._journal.printed,
            tuple(tracer.crashes),
            tracer.failed_children,
            self._libraries,
            was_ptraced=tracer.attached,
            out_of_memory=status == -signal.SIGKILL and limits.memory_kills() > self._kills,
            waiting=self._waiting,
            was_stuck=self._was_stuck,
        )

    def _make_recorder_folder(self, startup: Sequence[str]) -> None:
        folder = self._cleanup.enter_context(temporary_folder())
        (folder / _RECORDER.name).symlink_to(_RECORDER)
        if startup:
            (folder / "startup").write_bytes(marshal.dumps(tuple(startup), 2))
        os.mkfifo(folder / "events")
        self.channels.append(os.open(folder / "events", os.O_RDWR))
        self._cleanup.callback(os.close, self.channels[0])
        self._folder = str(folder)

    def _without_recorder(self, python: PythonProcess) -> PythonProcess:
        variables = dict(python.variables)
        entries = variables.get("PYTHONPATH", "").split(os.pathsep)
        if self._folder in entries:
            del variables["PYTHONPATH"]
            if others := [entry for entry in entries if entry != self._folder]:
                variables["PYTHONPATH"] = os.pathsep.join(others)
        return replace(python, variables=variables)


def _exec_as_a_shell_does(argv: list[str], variables: Mapping[str, str]) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a shell does not
        signal.signal(number, signal.SIG_DFL)
    path = shutil.which(argv[0], path=variables.get("PATH")) or argv[0]
    try:
        os.execve(path, argv, variables)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # It is a script with no `#!` line, which bash runs in a copy of itself.
    shell = variables.get("SHELL", "")
    if os.path.basename(shell) != "bash":
        shell = "/bin/sh"
    os.execve(shell, [shell, path, *argv[1:]], variables)
