"""Aim a change at the files and steps in the evidence. Each gives none where it cannot work.

None of these only hides the symptom, as tcmalloc, KMP_DUPLICATE_LIB_OK, MKL_SERVICE_FORCE_INTEL,
MALLOC_CHECK_, os._exit and preloading two versions of a library do. Those would pass a trial.
"""

import os
from collections.abc import Iterable

from envdoctor.evidence.evidence import Evidence
from envdoctor.model.change import (
    Change,
    DeepBind,
    ImportFirst,
    KeepLocal,
    LoadFirst,
    Means,
    Opener,
    Restore,
    SetVariable,
    State,
)
from envdoctor.model.trial import Effects
from envdoctor.model.workload import Step
from envdoctor.source.native_modules import candidate_modules

_SYSTEM_RULES = ("ld.so.cache", "system search path")


def load_first(evidence: Evidence, path: str, globally: bool = False) -> list[Change]:
    name = _portable_name(evidence, path)
    changes: list[Change] = [LoadFirst(path, name, Means.CTYPES, globally)]
    # Neither variable has a way to quote its separators.
    if " " not in name and ":" not in name:
        changes.append(LoadFirst(path, name, Means.LD_PRELOAD))
    if not globally and name == path and ":" not in os.path.dirname(path):
        changes.append(LoadFirst(path, name, Means.LD_LIBRARY_PATH))
    return changes


def deep_bind(evidence: Evidence, path: str) -> list[Change]:
    root = evidence.route(path)[0]
    return [DeepBind(path, root, _opener(evidence, root), _steps_loading(evidence, path))]


def keep_local(evidence: Evidence, path: str) -> list[Change]:
    root = evidence.route(path)[0]
    opener = _opener(evidence, root)
    if opener is Opener.NATIVE_CODE:
        return []
    return [KeepLocal(root, opener, _steps_loading(evidence, path))]


def restore(evidence: Evidence, what: State | str) -> list[Change]:
    lines = [
        line
        for run in (evidence.run, *evidence.solos.values())
        for line, effects in zip(run.lines, run.effects, strict=False)
        if _alters(effects, what)
    ]
    if not lines:
        return []
    return [Restore(what, frozenset(map(evidence.script.step, lines)))]


def set_tunable(evidence: Evidence, setting: str) -> list[Change]:
    """Add one of glibc's settings to those that the user already has."""
    settings = filter(None, (evidence.variables.get("GLIBC_TUNABLES"), setting))
    return [SetVariable("GLIBC_TUNABLES", ":".join(settings))]


def without_folders(evidence: Evidence, variable: str, folders: Iterable[str]) -> Change:
    """Take these out of a variable that lists folders."""
    unwanted = set(map(os.path.realpath, folders))
    listed = evidence.variables.get(variable, "").split(":")
    kept = [folder for folder in listed if os.path.realpath(folder) not in unwanted]
    return SetVariable(variable, ":".join(kept) or None)


def import_first(evidence: Evidence, libraries: Iterable[str]) -> list[Change]:
    """Return early imports of those packages that a line brings in, and no line names."""
    installed = evidence.files.installed
    if not installed:
        return []
    imported = {name for twin in evidence.twins.values() for name in twin.modules}
    changes: list[Change] = []
    for package in dict.fromkeys(map(evidence.files.who, filter(evidence.is_hidden, libraries))):
        modules = [package]
        if owner := installed.named(package):
            modules = candidate_modules(owner, installed)
        if modules and modules[0] in imported:
            changes.append(ImportFirst(modules[0]))
    return changes


def _opener(evidence: Evidence, root: str) -> Opener:
    load = evidence.load_of(root)
    if not load:
        return Opener.IMPORT
    if "_ctypes." in load.requester:
        return Opener.CTYPES
    # The standard library's extensions, in lib-dynload, are native code like any other.
    is_interpreter = evidence.files.is_python(load.requester) and "dynload" not in load.requester
    return Opener.IMPORT if is_interpreter else Opener.NATIVE_CODE


def _steps_loading(evidence: Evidence, path: str) -> frozenset[Step]:
    lines = [line for line, solo in evidence.solos.items() if path in solo.libraries]
    if path in evidence.libraries and (here := evidence.line(evidence.libraries[path])):
        lines.append(here)
    return frozenset(map(evidence.script.step, lines))


def _alters(effects: Effects, what: State | str) -> bool:
    if what is State.FLOAT_MODE:
        return effects.float_mode is not None
    if what is State.DLOPEN_FLAGS:
        return effects.dlopen_flags is not None
    return what in effects.variables


def _portable_name(evidence: Evidence, path: str) -> str:
    """Return a system library's name, which holds on other machines too, or else the path."""
    for solo in evidence.solos.values():
        for load in solo.loads:
            if load.path == path and load.rule in _SYSTEM_RULES:
                return load.name
    return path
