"""How much each kind of change asks of the user. Of two fixes that do as well, the lesser wins."""

from envdoctor.model.change import (
    Change,
    DeepBind,
    ImportFirst,
    Isolate,
    KeepLocal,
    LoadFirst,
    Means,
    Pin,
    Reorder,
    Restore,
    SetVariable,
)

_LEAST_FIRST = (
    Reorder,
    ImportFirst,
    Restore,
    Means.CTYPES,
    SetVariable,
    DeepBind,
    KeepLocal,
    Means.LD_PRELOAD,
    Means.LD_LIBRARY_PATH,
    Pin,
    Isolate,
)


def invasiveness(change: Change) -> int:
    if isinstance(change, LoadFirst):
        return _LEAST_FIRST.index(change.means)
    return _LEAST_FIRST.index(type(change))
