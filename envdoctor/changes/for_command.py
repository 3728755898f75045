"""Aim a change that cures some steps at the imports of a command."""

from collections.abc import Sequence

from envdoctor.model.change import (
    Change,
    Control,
    DeepBind,
    ImportFirst,
    Isolate,
    KeepLocal,
    LoadFirst,
    Means,
    OnImport,
    Reorder,
    Restore,
)
from envdoctor.model.workload import Order, Role, Script
from envdoctor.source.names import names_in

_HELPER_MODULES = ("os", "sys")  # a step imports these only in order to set flags or a variable


def aim(change: Change, failing: Sequence[Order], script: Script) -> tuple[Change, ...]:
    """Return the change as it applies to a command, or nothing if it cannot reach one.

    `failing` are the sequences of lines that it cures.
    """
    loads = [[line for line in lines if _module(line, script)] for lines in failing]
    match change:
        case Control(treatment):
            return tuple(map(Control, aim(treatment, failing, script)))
        case Reorder(rule=rule) if rule:
            return _import_before(rule.first, [rule.second], script)
        case Reorder(order):
            involved = {line for lines in loads for line in lines}
            return _in_order([line for line in order if line in involved], script)
        case ImportFirst() | LoadFirst(means=Means.CTYPES):
            firsts = packages_of([lines[0] for lines in loads if lines], script)
            return (OnImport(change, firsts),) if firsts else ()
        case DeepBind() | KeepLocal() | Restore():
            return _around(change, script)
        case Isolate():
            return ()
    return (change,)


def packages_of(lines: Sequence[str], script: Script) -> frozenset[str]:
    """Return the packages that the steps among these lines import."""
    modules = filter(None, (_module(line, script) for line in lines))
    return frozenset(module.partition(".")[0] for module in modules)


def _module(line: str, script: Script) -> str | None:
    if script.step(line).role is not Role.STEP:
        return None
    return next((name for name in names_in(line).imports if name not in _HELPER_MODULES), None)


def _import_before(first: str, later: Sequence[str], script: Script) -> tuple[Change, ...]:
    """Import `first` before the `later` steps, unless it has flags that it would lose."""
    module, packages = names_in(first).module, packages_of(later, script)
    if not module or not packages:
        return ()
    return (OnImport(ImportFirst(module), packages),)


def _in_order(order: Sequence[str], script: Script) -> tuple[Change, ...]:
    """Import each step before all that follow it. Return nothing if any of them cannot be."""
    changes: list[Change] = []
    for index, line in enumerate(order[:-1]):
        aimed = _import_before(line, order[index + 1 :], script)
        if not aimed:
            return ()
        changes += aimed
    return tuple(changes)


def _around(change: DeepBind | KeepLocal | Restore, script: Script) -> tuple[Change, ...]:
    """Put the change around each package's first import that it is about."""
    modules: dict[str, str] = {}
    for step in script.steps:
        if step in change.during and (module := _module(step.code, script)):
            modules.setdefault(module.partition(".")[0], module)
    return tuple(OnImport(change, frozenset([top]), module) for top, module in modules.items())
