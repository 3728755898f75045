"""What the hook in a running program has reported, kept within bounds however long it runs."""

from dataclasses import dataclass, field
from typing import TypeVar

from envdoctor.probe.events import take_events

V = TypeVar("V")

MOST_PROCESSES = 64
MOST_NAMES = 2000
MOST_TEXT = 128 * 1024


@dataclass
class Interpreted:
    """One start of Python, with the processes that it forked."""

    executable: str = ""
    script_folder: str = ""
    imports: dict[str, None] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    last_import: str | None = None
    unfinished_imports: dict[str, None] = field(default_factory=dict)  # outermost first
    is_exiting: bool = False


@dataclass
class Printed:
    """The tracebacks that one process wrote to stderr."""

    running: str = ""
    ended: str = ""  # after its main module was done: the uncaught exception, and any at shutdown

    def add(self, text: str, is_running: bool) -> None:
        if is_running:
            self.running = (self.running + text)[-MOST_TEXT:]
        else:
            self.ended = (self.ended + text)[-MOST_TEXT:]


class Journal:
    def __init__(self) -> None:
        self.pythons: dict[int, Interpreted] = {}
        self.printed: dict[int, Printed] = {}
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data
        for origin, pid, kind, *fields in take_events(self._buffer):
            python = _entry(self.pythons, origin, Interpreted())
            if kind == "start":
                self.pythons[origin] = Interpreted(fields[0])
            elif kind == "import" and len(python.imports) < MOST_NAMES:
                python.imports[fields[0]] = python.unfinished_imports[fields[0]] = None
                python.last_import = fields[0]
                python.script_folder = python.script_folder or fields[1]
            elif kind == "imported":
                python.unfinished_imports.pop(fields[0], None)
            elif kind == "exit" and pid == origin:
                python.is_exiting = True
            elif kind == "variable" and len(python.variables) < MOST_NAMES:
                python.variables[fields[0]] = fields[1]
            elif kind == "stderr":
                _entry(self.printed, pid, Printed()).add(*fields)


def _entry(table: dict[int, V], pid: int, fresh: V) -> V:
    """The first process is the program itself, so the oldest of the others makes room."""
    if pid not in table and len(table) >= MOST_PROCESSES:
        del table[list(table)[1]]
    return table.setdefault(pid, fresh)
