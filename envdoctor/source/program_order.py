"""A program's imports and settings as steps, with each setting kept in its place."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from envdoctor.environment.variables import is_set_in_time
from envdoctor.model.workload import Order, Step
from envdoctor.source.names import label, literal

_WITH_FLAGS = re.compile(
    r"import os, sys; sys.setdlopenflags\(.*?\); (.*); sys.setdlopenflags\(.*\)"
)
_FLAGS = ("RTLD_LAZY", "RTLD_NOW", "RTLD_GLOBAL", "RTLD_DEEPBIND", "RTLD_NODELETE", "RTLD_NOLOAD")


@dataclass(frozen=True)
class Load:
    """An import, or a library opened by hand."""

    code: str
    dlopen_flags: int = os.RTLD_NOW

    @property
    def line(self) -> str:
        """Return the step's line, with its own dlopen flags so that they hold in any order."""
        if self.dlopen_flags == os.RTLD_NOW:
            return self.code
        flags = flag_names(self.dlopen_flags)
        return (
            f"import os, sys; sys.setdlopenflags({flags}); {self.code}; "
            "sys.setdlopenflags(os.RTLD_NOW)"
        )


@dataclass(frozen=True)
class Variable:
    name: str
    value: str | None  # None removes it
    is_a_step: bool = True  # else it is set from the start, as a secret must be: steps are printed

    @property
    def line(self) -> str:
        if self.value is None:
            return f"import os; os.environ.pop({literal(self.name)}, None)"
        return f"import os; os.environ[{literal(self.name)}] = {literal(self.value)}"


@dataclass(frozen=True)
class OwnOrder:
    steps: tuple[Step, ...] = ()  # each load needs the settings that came before it
    variables: Mapping[str, str] = field(default_factory=dict)  # set before the first load
    settings: Mapping[str, Variable] = field(default_factory=dict)  # the later ones, by step

    @property
    def lines(self) -> Order:
        return tuple(step.code for step in self.steps)


def own_order(actions: Iterable[Load | Variable]) -> OwnOrder:
    """Return the program's loads and settings as an order of steps.

    A variable that is set before the first load is set from the start. A later one is a step.
    """
    steps: dict[str, Step] = {}
    early: dict[str, str] = {}
    late: dict[str, Variable] = {}
    for action in actions:
        settings = tuple(late)
        if isinstance(action, Load):
            name = label(action.code) if action.line != action.code else None
            steps.setdefault(action.line, Step(action.line, needs=settings, name=name))
        elif not is_set_in_time(action.name):
            continue
        elif action.value is not None and (not steps or not action.is_a_step):
            early[action.name] = action.value
        elif action.is_a_step:
            name = f"the {action.name} setting"
            step = Step(action.line, needs=settings, is_setting=True, name=name)
            steps.setdefault(action.line, step)
            late[action.line] = action
    return OwnOrder(tuple(steps.values()), early, late)


def without_flags(line: str) -> str:
    """Return the load in a line that sets dlopen flags around it, and any other line as it is."""
    match = _WITH_FLAGS.fullmatch(line)
    return match[1] if match else line


def flag_names(flags: int) -> str:
    names = [name for name in _FLAGS if flags & getattr(os, name)]
    if not names or sum(getattr(os, name) for name in names) != flags:
        return str(flags)
    return " | ".join(f"os.{name}" for name in names)
