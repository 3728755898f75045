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

_CLEANING = "taking away a setting that the user has"
_LEAST_FIRST = (
    Reorder,
    _CLEANING,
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
    if isinstance(change, SetVariable) and (not change.value or change.name == "LD_LIBRARY_PATH"):
        return _LEAST_FIRST.index(_CLEANING)
    return _LEAST_FIRST.index(type(change))
