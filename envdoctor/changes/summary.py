"""What a change does, and what it costs the user."""

import os
from collections.abc import Iterable
from typing import NamedTuple, assert_never

from envdoctor.english import listed
from envdoctor.evidence.files import Files
from envdoctor.model.change import (
    MOST_NAMED,
    Change,
    Control,
    DeepBind,
    ImportFirst,
    Install,
    Isolate,
    KeepLocal,
    LoadFirst,
    Means,
    OnImport,
    Pin,
    Rebind,
    Reorder,
    Restore,
    Rule,
    SetVariable,
    State,
    Substitute,
)
from envdoctor.source.names import label
from envdoctor.source.program_order import without_flags

_AT_THE_TOP = "Every entry point needs it, below its os.environ settings and above its imports."
_IN_THIS_ORDER = (
    "Keep any os.environ settings above these lines. A tool that sorts imports can undo it."
)
_IN_THE_SHELL = "It must be set wherever the program is started, and child processes inherit it."
_STATES = {State.FLOAT_MODE: "the floating-point mode", State.DLOPEN_FLAGS: "the dlopen flags"}


class Wording(NamedTuple):
    summary: str  # an instruction, in lower case
    cost: str = ""


def word(change: Change, files: Files) -> Wording:
    match change:
        case Reorder(rule=rule):
            summary = word_rule(rule) if rule else "import in this order"
            return Wording(summary, _IN_THIS_ORDER)
        case ImportFirst(module):
            return Wording(f"import {module} first", _AT_THE_TOP)
        case LoadFirst(path=path, means=means):
            return _word_loading(files.describe(path), means)
        case DeepBind(path=path):
            return Wording(
                f"load {files.who(path)} with RTLD_DEEPBIND, so that it prefers its own symbols",
                "RTLD_DEEPBIND does not mix with sanitizers or a preloaded malloc.",
            )
        case KeepLocal(root=root):
            return Wording(
                f"keep {files.describe(root)} out of the global scope",
                "It patches Python during one import, and a plugin that needs those symbols may "
                "fail.",
            )
        case Restore(what):
            return Wording(
                f"put {_name_of(what)} back after the import that changes it",
                "The package that wanted the change goes without it.",
            )
        case SetVariable(name, None):
            return Wording(f"unset {name}", "Other programs that you start may still need it.")
        case SetVariable(name, value):
            return Wording(f"set {name}={value}", _IN_THE_SHELL)
        case Install(summary):
            return Wording(summary, "It changes which release you depend on.")
        case Pin(install):
            return Wording(install.summary, _what_it_replaces(change, files))
        case Isolate():
            return Wording(
                "run the packages that collide in separate processes",
                "The parts cannot share objects; pass files or plain data between them.",
            )
        case Rebind(patches):
            copies = listed([files.describe(patch.path) for patch in patches])
            return Wording(f"patch a copy of {copies}")
        case OnImport():
            return _word_on_import(change, files)
        case Substitute(edits):
            return Wording(f"edit {listed([os.path.basename(edit.path) for edit in edits])}")
        case Control(treatment):
            return Wording(f"{word(treatment, files).summary}, but aimed at nothing")
        case _:
            assert_never(change)


def summary_of(changes: Iterable[Change], files: Files) -> str:
    return "; ".join(dict.fromkeys(word(change, files).summary for change in changes))


def word_rule(rule: Rule) -> str:
    first, second = label(without_flags(rule.first)), label(without_flags(rule.second))
    # The label of a plain import is its module, and that of any other line is the line itself.
    if first != rule.first and second != rule.second:
        return f"import {first} before {second}"
    return f"run `{rule.first}` before `{rule.second}`"


def _what_it_replaces(pin: Pin, files: Files) -> str:
    packages = files.installed.everything if files.installed else ()
    old = [package for package in packages if package.record in pin.removed]
    rebuilt = {package.requirement for package in old}.intersection(pin.install.brought)
    replaced = [
        f"{package.name} {package.version}" for package in old if package.requirement not in rebuilt
    ]
    brought = [
        f"another build of {line}" if line in rebuilt else line for line in pin.install.brought
    ]
    sentences = [f"It replaces {listed(replaced, MOST_NAMED)}."] if replaced else []
    if brought:
        sentences.append(f"It brings {listed(brought, MOST_NAMED)} along.")
    return " ".join(sentences)


def _word_on_import(change: OnImport, files: Files) -> Wording:
    packages = listed(sorted(change.packages))
    match change.change:
        case ImportFirst(module):
            return Wording(f"import {module} before {packages}")
        case LoadFirst(path=path):
            return Wording(f"load {files.describe(path)} before {packages}")
        case SetVariable():
            return Wording(f"{word(change.change, files).summary} before importing {packages}")
        case Restore(what):
            cost = word(change.change, files).cost
            return Wording(f"put {_name_of(what)} back after importing {packages}", cost)
    return word(change.change, files)


def _name_of(what: State | str) -> str:
    return _STATES[what] if isinstance(what, State) else what


def _word_loading(library: str, means: Means) -> Wording:
    if means is Means.CTYPES:
        return Wording(f"load {library} first", _AT_THE_TOP)
    if means is Means.LD_PRELOAD:
        return Wording(f"preload {library} with LD_PRELOAD", _IN_THE_SHELL)
    cost = f"{_IN_THE_SHELL} Every library in that folder takes priority."
    return Wording(f"put the folder of {library} on LD_LIBRARY_PATH", cost)
