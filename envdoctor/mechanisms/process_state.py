"""An import changes something that the whole process shares, and a later line relies on it."""

from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import (
    DLOPEN_FLAGS,
    FAINT,
    FLOAT_MODE,
    LIKELY,
    STRONG,
    Hypothesis,
    Undo,
)
from envdoctor.environment.variables import is_shown
from envdoctor.model.trial import Effects
from envdoctor.workload.lines import names_in

_TELLING_LENGTH = 8  # a shorter value could be in any text by chance


def suspect(case: Case) -> Iterator[Hypothesis]:
    own = case.twins.get(case.trial.failing_line)
    for index, effects in enumerate(case.trial.effects[: case.trial.at]):
        if effects.float_mode not in (None, "default"):
            yield _float_mode(case, index, effects)
        if case.trial.passed:
            continue
        if effects.dlopen_flags is not None:
            cause = (
                f"{case.quote(index)} changes the flags with which Python opens every later "
                f"extension module to {effects.dlopen_flags:#x}, and leaves them so. "
                f"{case.quote(case.trial.at)} works only with the usual flags."
            )
            yield _hypothesis(case, index, FAINT, cause, DLOPEN_FLAGS, "changes the dlopen flags")
        for name, value in effects.variables.items():
            if not own or all(step.variables.get(name, "") != value for step in own.effects):
                yield _variable(case, index, name, value)


def _float_mode(case: Case, index: int, effects: Effects) -> Hypothesis:
    if effects.float_mode == "flush-to-zero":
        cause = (
            f"{case.quote(index)} turns on the CPU's flush-to-zero mode, as a library built with "
            "-ffast-math does when it is loaded. From then on every very small (subnormal) number "
            "in that thread becomes 0, in all packages, and results change silently."
        )
    else:
        cause = (
            f"{case.quote(index)} changes the way that the CPU rounds. From then on all "
            "floating-point results in that thread can differ, silently."
        )
    score = LIKELY + 1 if case.trial.exception else FAINT
    return _hypothesis(case, index, score, cause, FLOAT_MODE, f"turns on {effects.float_mode}")


def _variable(case: Case, index: int, name: str, value: str | None) -> Hypothesis:
    telling = value if value and len(value) >= _TELLING_LENGTH else None
    drawn = [
        path
        for path, line in case.libraries.items()
        if telling and line == case.trial.at and path.startswith(telling.rstrip("/") + "/")
    ]
    is_named = (len(name) > 4 and name in case.text) or (telling and telling in case.text)
    change = "removes" if value is None else "sets"
    to = f" to {value}" if value and is_shown(name) and len(value) < 300 else ""
    later = case.quote(case.trial.at)
    effect = (
        f"That makes {later} load {case.files.describe(drawn[0])}, which was not built for it."
        if drawn
        else f"{later} passes without that change, and fails after it."
    )
    cause = (
        f"{case.quote(index)} {change} the environment variable {name}{to}, for the whole "
        f"process. {effect}"
    )
    score = STRONG if drawn or is_named else FAINT + 0.5
    return _hypothesis(case, index, score, cause, name, f"{change} {name}", tuple(drawn))


def _hypothesis(
    case: Case,
    index: int,
    score: float,
    cause: str,
    what: str,
    leaf: str,
    libraries: tuple[str, ...] = (),
) -> Hypothesis:
    line, files = case.trial.lines[index], case.files
    module = next(iter(names_in(line).imports), "")
    owners = files.installed.providing(module) if files.installed and module else []
    party = owners[0].name if owners else module.partition(".")[0] or None
    is_float = what == FLOAT_MODE
    if is_float:  # nothing in a file marks the one that did it, so these are only the candidates
        libraries = tuple(p for p in case.trial.effects[index].libraries if files.party(p))
    return Hypothesis(
        "process-state",
        score,
        cause,
        parties=(party or "", what.strip("<>")),
        libraries=libraries,
        chain=((line, leaf),),
        leads=(Undo(what),),
        blame=party,
        lasting_fix="Build without -ffast-math and -Ofast, and leave the floating-point mode alone."
        if is_float
        else f"Leave {'the dlopen flags' if what == DLOPEN_FLAGS else what} as found on import.",
        risk=cause if is_float else None,
    )
