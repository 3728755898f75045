"""Changes as environment variables."""

import os
from collections.abc import Mapping, Sequence

from envdoctor.changes.code import HARMLESS_LIBRARY
from envdoctor.model.change import Change, Control, LoadFirst, Means, SetVariable

HARMLESS_VARIABLE = "ENVDOCTOR_CONTROL"  # what a control sets; nothing reads it


def changed_variables(
    changes: Sequence[Change], variables: Mapping[str, str]
) -> dict[str, str | None]:
    """Return the variables that the changes set, with None for one that they remove."""
    changed: dict[str, str | None] = {}

    def put_first(name: str, entries: str) -> None:
        rest = changed.get(name, variables.get(name)) or ""
        every = [entry for entry in f"{entries}:{rest}".split(":") if entry]
        changed[name] = ":".join(dict.fromkeys(every))

    for change in changes:
        match change:
            case SetVariable("GLIBC_TUNABLES", str(settings)):
                put_first("GLIBC_TUNABLES", settings)
            case SetVariable(name, value):
                changed[name] = value
            case LoadFirst(name=name, means=Means.LD_PRELOAD):
                put_first("LD_PRELOAD", name)
            case LoadFirst(path=path, means=Means.LD_LIBRARY_PATH):
                put_first("LD_LIBRARY_PATH", os.path.dirname(path))
            case Control(LoadFirst(means=Means.LD_PRELOAD)):
                put_first("LD_PRELOAD", HARMLESS_LIBRARY)
            case Control(SetVariable(value=value)):
                changed[HARMLESS_VARIABLE] = value or ""
    return changed


def variables_with(changes: Sequence[Change], variables: Mapping[str, str]) -> dict[str, str]:
    """Return all the variables, as the changes leave them."""
    merged = {**variables, **changed_variables(changes, variables)}
    return {name: value for name, value in merged.items() if value is not None}
