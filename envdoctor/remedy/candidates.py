"""The changes that follow from a hypothesis.

None of these only hides the symptom, as tcmalloc, KMP_DUPLICATE_LIB_OK, MKL_SERVICE_FORCE_INTEL,
MALLOC_CHECK_, os._exit and preloading two versions of a library do. Those would pass the trial.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import (
    DLOPEN_FLAGS,
    FLOAT_MODE,
    BindInward,
    Hypothesis,
    KeepLocal,
    LoadFirst,
    SetVariable,
    Undo,
)
from envdoctor.model.trial import Effects, Trial
from envdoctor.remedy.change import Change, Rank, Wrap
from envdoctor.workload.discovery import candidate_modules

_AT_THE_TOP = "These lines must come before the other imports, in every entry point."
_IN_THE_SHELL = "It must be set wherever the program is started, and child processes inherit it."
_SAVE_FLAGS, _RESTORE_FLAGS = (
    "import sys; _flags = sys.getdlopenflags()",
    "sys.setdlopenflags(_flags)",
)


def changes_for(hypothesis: Hypothesis, case: Case, solos: Mapping[str, Trial]) -> list[Change]:
    """`solos` holds each line's own run, which tells which of them load or change a thing."""
    return sorted(_Maker(case, solos).changes(hypothesis), key=lambda change: change.rank)


def literal(text: str) -> str:
    """In double quotes, which read better inside a shell's single ones."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


class _Maker:
    def __init__(self, case: Case, solos: Mapping[str, Trial]) -> None:
        self._case, self._files, self._solos = case, case.files, solos

    def changes(self, hypothesis: Hypothesis) -> Iterator[Change]:
        yield from self._import_hidden(hypothesis)
        for lead in hypothesis.leads:
            match lead:
                case LoadFirst(path, globally):
                    yield from self._load_first(path, globally)
                case BindInward(path):
                    yield self._bind_inward(path)
                case KeepLocal(path):
                    yield from self._keep_local(path)
                case Undo(what):
                    yield from self._undo(what)
                case SetVariable(name, value):
                    summary = f"Set {name}={value}" if value else f"Unset {name}"
                    yield Change(summary, _IN_THE_SHELL, Rank.VARIABLE, {name: value})

    def _import_hidden(self, hypothesis: Hypothesis) -> Iterator[Change]:
        installed = self._files.installed
        hidden = [path for path in hypothesis.libraries[:4] if self._case.is_hidden(path)]
        for party in dict.fromkeys(map(self._files.who, hidden)) if installed else ():
            assert installed
            owner = installed.named(party)
            modules = candidate_modules(owner, installed) if owner else [party]
            if modules and not self._case.alone and modules[0] in self._imported():
                prelude = (f"import {modules[0]}",)
                yield Change(
                    f"Import {modules[0]} first", _AT_THE_TOP, Rank.IMPORT_FIRST, prelude=prelude
                )

    def _imported(self) -> set[str]:
        trials = self._case.twins.values()
        return {name for trial in trials for effects in trial.effects for name in effects.modules}

    def _load_first(self, path: str, globally: bool) -> Iterator[Change]:
        name, described = self._short_name(path), self._files.describe(path)
        mode = ", ctypes.RTLD_GLOBAL" * globally
        prelude = (f"import ctypes; ctypes.CDLL({literal(name)}{mode})",)
        yield Change(f"Load {described} first", _AT_THE_TOP, Rank.LOAD_FIRST, prelude=prelude)
        if not set(name) & set(" :"):  # LD_PRELOAD has no way to quote its separators
            preload = self._extended("LD_PRELOAD", name)
            yield Change(
                f"Preload {described} with LD_PRELOAD", _IN_THE_SHELL, Rank.PRELOAD, preload
            )
        folder = os.path.dirname(path)
        if not globally and name == path and ":" not in folder:
            cost = f"{_IN_THE_SHELL} Every library in that folder takes priority."
            search = self._extended("LD_LIBRARY_PATH", folder)
            yield Change(
                f"Put the folder of {described} on LD_LIBRARY_PATH", cost, Rank.PRELOAD, search
            )

    def _bind_inward(self, path: str) -> Change:
        root, party = self._case.route(path)[0], self._files.who(path)
        load = self._case.load_of(root)
        if load and not self._is_interpreter(load.requester):  # opened through ctypes, or by C code
            before: tuple[str, ...] = (
                f"import ctypes, os; ctypes.CDLL({literal(root)}, os.RTLD_DEEPBIND)",
            )
            after: tuple[str, ...] = ()
        else:
            before = (_SAVE_FLAGS, "import os; sys.setdlopenflags(_flags | os.RTLD_DEEPBIND)")
            after = (_RESTORE_FLAGS,)
        return Change(
            f"Load {party} with RTLD_DEEPBIND, so that it prefers its own symbols",
            "RTLD_DEEPBIND does not mix with sanitizers or a preloaded malloc.",
            Rank.BIND_INWARD,
            wraps=(Wrap(self._loading(path), before, after),),
        )

    def _keep_local(self, path: str) -> Iterator[Change]:
        root = self._case.route(path)[0]
        if not (load := self._case.load_of(root)):
            return
        if "_ctypes." in load.requester:
            before = (
                "import ctypes; _dlopen = ctypes._dlopen; ctypes._dlopen = lambda name, mode=0: "
                "_dlopen(name, mode & ~ctypes.RTLD_GLOBAL)"
            )
            after = "ctypes._dlopen = _dlopen"
        elif self._is_interpreter(load.requester):
            before = (
                "import os, sys; _set = sys.setdlopenflags; sys.setdlopenflags = lambda flags: "
                "_set(flags & ~os.RTLD_GLOBAL)"
            )
            after = "sys.setdlopenflags = _set"
        else:
            return
        yield Change(
            f"Keep {self._files.describe(root)} out of the global scope",
            "It patches Python during one import, and a plugin that needs those symbols may fail.",
            Rank.KEEP_LOCAL,
            wraps=(Wrap(self._loading(path), (before,), (after,)),),
        )

    def _undo(self, what: str) -> Iterator[Change]:
        if what == FLOAT_MODE:
            name, targets = "the floating-point mode", self._doing(lambda e: bool(e.float_mode))
            before: tuple[str, ...] = (
                'import ctypes; _libm = ctypes.CDLL("libm.so.6")',
                "_mode = ctypes.create_string_buffer(512); _libm.fegetenv(_mode)",
            )
            after = "_libm.fesetenv(_mode)"
        elif what == DLOPEN_FLAGS:
            name, targets = "the dlopen flags", self._doing(lambda e: e.dlopen_flags is not None)
            before, after = (_SAVE_FLAGS,), _RESTORE_FLAGS
        else:
            name, targets, key = what, self._doing(lambda e: what in e.variables), literal(what)
            if what in self._case.environment:
                saved = f"_saved_{what.lower()}" if what.isidentifier() else "_saved"
                before, after = (
                    (f"import os; {saved} = os.environ[{key}]",),
                    f"os.environ[{key}] = {saved}",
                )
            else:  # unsetenv() too, for a variable that C code set behind Python's back
                before, after = (), f"import os; os.environ.pop({key}, None); os.unsetenv({key})"
        if targets:
            yield Change(
                f"Put {name} back after the import that changes it",
                "The package that wanted the change goes without it.",
                Rank.UNDO,
                wraps=(Wrap(targets, before, (after,)),),
            )

    def _loading(self, path: str) -> frozenset[str]:
        here = self._case.line(self._case.libraries.get(path, -1))
        lines = {line for line, trial in self._solos.items() if path in trial.libraries}
        return frozenset(lines | {here} if here else lines)

    def _doing(self, does: Callable[[Effects], bool]) -> frozenset[str]:
        trials = (self._case.trial, *self._solos.values())
        pairs = (pair for trial in trials for pair in zip(trial.lines, trial.effects, strict=False))
        return frozenset(line for line, effects in pairs if does(effects))

    def _short_name(self, path: str) -> str:
        """A system library goes by its name, which holds on other machines too."""
        loads = (
            load for trial in self._solos.values() if trial.trace for load in trial.trace.loads
        )
        rules = ("ld.so.cache", "system search path")
        return next((load.name for load in loads if load.path == path and load.rule in rules), path)

    def _extended(self, name: str, entry: str) -> dict[str, str]:
        return {name: ":".join(filter(None, (entry, self._case.environment.get(name))))}

    def _is_interpreter(self, path: str) -> bool:
        return self._files.is_python(path) and "lib-dynload" not in path
