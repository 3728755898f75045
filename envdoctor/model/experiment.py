"""A question for the runner: does this workload pass here, with these changes?"""

from dataclasses import dataclass
from enum import Flag, auto

from envdoctor.model.change import Change
from envdoctor.model.environment import Environment
from envdoctor.model.workload import Workload


class Observe(Flag):
    """How closely a trial is watched. Each costs time, and may disturb what it watches."""

    NOTHING = 0  # a plain `python -c`, as a user would run it
    LINES = auto()  # which line failed, and what each did to the process
    TRACE = auto()  # the loader's log of files and symbol bindings
    NO_BINDINGS = auto()  # leave those out of the log, as they are most of its cost
    CALLS = auto()  # bind functions at their first call, so that the trace shows the calls
    STACKS = auto()  # where it crashed or hung
    PAST_EXCEPTIONS = auto()  # go on to the next line after one that raises
    QUICK_EXIT = auto()  # give new threads no time to run after the last line
    PROGRAM = auto()  # of a command: what its Python processes import, and where any crashes


TRACED = Observe.LINES | Observe.TRACE


@dataclass(frozen=True)
class Experiment:
    environment: Environment
    workload: Workload
    changes: tuple[Change, ...] = ()
    observe: Observe = Observe.LINES
    timeout: float | None = None  # for the whole of a run in which nothing is observed
