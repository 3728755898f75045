"""An experiment made ready to start: every change is by now a line, a variable or a file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from envdoctor.model.experiment import Observe


@dataclass(frozen=True)
class Job:
    program: str
    lines: tuple[str, ...]  # of Python, for `program` to run
    variables: Mapping[str, str]
    timeout: float = 60  # for each line and for the exit, or for the whole if nothing is observed
    observe: Observe = Observe.LINES
    arguments: tuple[str, ...] | None = None  # for a command, in place of `lines`
    startup: tuple[str, ...] = ()  # source for each Python of a command to run as it starts
    passes_after: float | None = None
    stuck_seconds: float = math.inf  # after which a command that is stuck counts as hung
    input_file: str | None = None
    patience: Mapping[str, float] = field(default_factory=dict)  # less time, for a line or EXIT
    in_scratch: frozenset[str] = frozenset()  # lines that run in a temporary folder
    originals: Mapping[str, str] = field(default_factory=dict)  # a copy: the file it stands for
    pauses: bool = True  # after the last line, for threads that have just started
    exclusive: bool = False  # nothing may run beside it
    logs_accesses: bool = False  # to files and folders, for the cache
    prefix: str = ""  # of the environment in which it runs
    in_place: bool = False  # what it writes in the working folder stays there
    memory: int | None = None

    @property
    def is_plain(self) -> bool:
        return self.observe in (Observe.NOTHING, Observe.STACKS)

    @property
    def is_traced(self) -> bool:
        return Observe.TRACE in self.observe
