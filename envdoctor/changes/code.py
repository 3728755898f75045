"""Changes as lines of Python. A trial and a printed fix both get their lines from here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from envdoctor.model.change import (
    Change,
    Control,
    DeepBind,
    ImportFirst,
    Isolate,
    KeepLocal,
    LoadFirst,
    Means,
    Opener,
    Reorder,
    Restore,
    State,
)
from envdoctor.model.workload import Role, Script, Step
from envdoctor.source.names import literal

HARMLESS_LIBRARY = "libm.so.6"  # what a control loads; Python itself has loaded it already


class Wrap(NamedTuple):
    """The lines that go around a step."""

    before: tuple[str, ...]
    after: tuple[str, ...] = ()


def apply_changes(
    script: Script, changes: Sequence[Change], variables: Mapping[str, str]
) -> Script:
    """Return the script with the changes written in.

    `variables` are those that the process starts with.
    """
    steps = list(script.steps)
    for change in changes:
        if isinstance(change, Reorder):
            steps = _reordered(steps, change)
    for change in changes:
        if isinstance(change, Isolate):
            others = [other for other in changes if other != change]
            parts = [Script(tuple(step for step in steps if step in part)) for part in change.parts]
            scripts = [apply_changes(part, others, variables) for part in parts]
            return _in_separate_processes(scripts)
    wraps = []
    for change in changes:
        if target := wrapped_step(change, steps):
            wraps.append((target, wrap_of(change, variables)))
    for target, wrap in dict.fromkeys(wraps):
        at = steps.index(target)
        steps[at : at + 1] = [*_added(wrap.before), target, *_added(wrap.after)]
    first_lines = dict.fromkeys(filter(None, map(first_line, changes)))
    return Script((*_added(first_lines), *steps))


def wrapped_step(change: Change, steps: Sequence[Step]) -> Step | None:
    """Return the step that the change goes around, if it is of that kind and there is one."""
    if isinstance(change, Control):
        return wrapped_step(change.of, steps)
    if isinstance(change, DeepBind | KeepLocal | Restore):
        return next((step for step in steps if step in change.during), None)
    return None


def _added(lines: Iterable[str]) -> list[Step]:
    return [Step(line, Role.ADDED) for line in lines]


def _reordered(steps: list[Step], change: Reorder) -> list[Step]:
    place = {code: index for index, code in enumerate(change.order)}
    return sorted(steps, key=lambda step: place.get(step.code, len(place)))


def first_line(change: Change) -> str | None:
    """Return the line that goes above all the steps, if the change is of that kind."""
    match change:
        case ImportFirst(module):
            return f"import {module}"
        case LoadFirst(name=name, means=Means.CTYPES, globally=True):
            return f"import ctypes; ctypes.CDLL({literal(name)}, ctypes.RTLD_GLOBAL)"
        case LoadFirst(name=name, means=Means.CTYPES):
            return f"import ctypes; ctypes.CDLL({literal(name)})"
        case Control(LoadFirst(means=Means.CTYPES)):
            return f"import ctypes; ctypes.CDLL({literal(HARMLESS_LIBRARY)})"
    return None


def wrap_of(change: Change, variables: Mapping[str, str]) -> Wrap:
    match change:
        case DeepBind(opener=Opener.IMPORT):
            return Wrap(
                (
                    "import sys; _flags = sys.getdlopenflags()",
                    "import os; sys.setdlopenflags(_flags | os.RTLD_DEEPBIND)",
                ),
                ("sys.setdlopenflags(_flags)",),
            )
        case DeepBind(root=root):
            return _open_deeply(root)
        case KeepLocal(opener=opener):
            return _keep_local(opener)
        case Restore(what):
            return _restore(what, variables)
        case Control(DeepBind(opener=Opener.CTYPES | Opener.NATIVE_CODE)):
            return _open_deeply(HARMLESS_LIBRARY)
        case Control(treatment):  # the same lines, around nothing
            before, after = wrap_of(treatment, variables)
            return Wrap((*before, *after))
    raise TypeError(f"{change} goes around no step")


def _open_deeply(library: str) -> Wrap:
    return Wrap((f"import ctypes, os; ctypes.CDLL({literal(library)}, os.RTLD_DEEPBIND)",))


def _keep_local(opener: Opener) -> Wrap:
    if opener is Opener.CTYPES:
        before = (
            "import ctypes; _dlopen = ctypes._dlopen; ctypes._dlopen = lambda name, mode=0: "
            "_dlopen(name, mode & ~ctypes.RTLD_GLOBAL)"
        )
        return Wrap((before,), ("ctypes._dlopen = _dlopen",))
    before = (
        "import os, sys; _set = sys.setdlopenflags; sys.setdlopenflags = lambda flags: "
        "_set(flags & ~os.RTLD_GLOBAL)"
    )
    return Wrap((before,), ("sys.setdlopenflags = _set",))


def _restore(what: State | str, variables: Mapping[str, str]) -> Wrap:
    if what is State.FLOAT_MODE:
        # The size of fenv_t differs between CPUs, so the buffer is far larger than any.
        before = (
            'import ctypes; _libm = ctypes.CDLL("libm.so.6")',
            "_mode = ctypes.create_string_buffer(512); _libm.fegetenv(_mode)",
        )
        return Wrap(before, ("_libm.fesetenv(_mode)",))
    if what is State.DLOPEN_FLAGS:
        save = "import sys; _usual_flags = sys.getdlopenflags()"
        return Wrap((save,), ("sys.setdlopenflags(_usual_flags)",))
    key = literal(what)
    if what not in variables:  # unsetenv() too, for a variable that C code set behind Python's back
        return Wrap((), (f"import os; os.environ.pop({key}, None); os.unsetenv({key})",))
    saved = f"_saved_{what.lower()}" if what.isidentifier() else "_saved"
    return Wrap((f"import os; {saved} = os.environ[{key}]",), (f"os.environ[{key}] = {saved}",))


def _in_separate_processes(parts: Sequence[Script]) -> Script:
    lines = ["import subprocess, sys"]
    for part in parts:
        code = "\n".join(part.lines)
        quoted = f'r"""\n{code}\n"""'
        if '"""' in code or code.endswith("\\"):
            quoted = repr(code)
        lines.append(f'subprocess.run([sys.executable, "-c", {quoted}], check=True)')
    return Script(tuple(_added(lines)))
