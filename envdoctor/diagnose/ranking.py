"""Ask every mechanism, and put the answers in order."""

import functools
import importlib
import os
import pkgutil
from collections.abc import Callable, Iterator

from envdoctor import mechanisms
from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import FAINT, Hypothesis
from envdoctor.elf.names import brief, demangle
from envdoctor.evidence.messages import first_match

_HEAP = r"(free|malloc|realloc|munmap_chunk)\(\): "
NOT_NATIVE = ("python-error", "unknown")


@functools.cache
def _mechanisms() -> list[Callable[[Case], Iterator[Hypothesis]]]:
    names = sorted(module.name for module in pkgutil.iter_modules(mechanisms.__path__))
    return [
        importlib.import_module(f"{mechanisms.__name__}.{name}").suspect
        for name in names
        if name != "bindings"
    ]


def hypotheses(case: Case) -> list[Hypothesis]:
    found = [hypothesis for suspect in _mechanisms() for hypothesis in suspect(case)]
    return sorted((h for h in found if h.score >= FAINT or h.risk), key=lambda h: -h.score)


def unknown(case: Case) -> Hypothesis:
    """What was seen, for when no mechanism is supported."""
    files, trial = case.files, case.trial
    if trial.out_of_memory:
        cause = (
            "The process used up the memory that is free here, and was killed. That is seldom a "
            "conflict between libraries: give it more memory, or see what it allocates."
        )
        return Hypothesis("unknown", 0, cause)
    seen = []
    if first_match(case.text, "(): ", _HEAP) or "double free or corruption" in case.text:
        seen.append("the C library found its heap damaged, which native code did some time before")
    if named := case.telling_frame:
        function = f", in `{brief(named.function)}`" if named.function[:1] not in "?+" else ""
        seen.append(f"it stopped in {files.describe(named.file)}{function}")
    elif (last := case.last_constructor) and not files.is_python(last):
        seen.append(f"the last library to start was {files.describe(last)}")
    seen += [
        f"{files.describe(s.winner)} took the place of {files.describe(s.displaced)}"
        for s in case.shadows[:2]
    ]
    seen += [
        f"{files.describe(s.group.referrer)} took `{brief(demangle(s.best.name))}` from "
        f"{files.describe(s.group.new)}"
        for s in case.suspects[:2]
    ]
    inside = (f for f in (case.crash.python if case.crash else ()) if files.party(f.file))
    if frame := next(inside, None):
        doing = "importing" if frame.function == "<module>" else f"running `{frame.function}` of"
        seen.append(
            f"Python was {doing} {files.party(frame.file)}, at line {frame.line} of "
            f"{os.path.basename(frame.file)}"
        )
    changed = [name for effects in trial.effects[: trial.at] for name in effects.variables]
    seen += [f"earlier lines changed {', '.join(changed[:4])}"] if changed else []
    if seen:
        rest = f"What was seen, any of which may be innocent: {'; '.join(seen)}."
    elif case.twins and not case.alone:
        rest = "No library, symbol or variable differs from the runs of each line alone."
    elif trial.outcome == "exit":
        rest = "It chose to exit, with no exception or crash, so any reason is in its own output."
    else:
        rest = "There is no loader error, and no native stack that points anywhere."
    libraries = [frame.file for frame in case.frames if frame.file.startswith("/")]
    libraries += [path for s in case.suspects[:2] for path in (s.group.new, s.group.referrer)]
    return Hypothesis("unknown", 0, f"The cause is unknown. {rest}", libraries=tuple(libraries))
