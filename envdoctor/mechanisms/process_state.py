"""An import changes something that the whole process shares, and a later line relies on it."""

from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf.store import holds_any
from envdoctor.environment.variables import is_shown
from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms.shared import changes
from envdoctor.mechanisms.shared.phrases import quote
from envdoctor.model.change import SetVariable, State
from envdoctor.model.hypothesis import (
    FAINT,
    LIKELY,
    STRONG,
    Altered,
    Concern,
    Description,
    Facts,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)
from envdoctor.source.names import names_in

MECHANISM = Mechanism("process-state")
CHANGED_STATE = Sign("an earlier line changed the state of the process", FAINT)
CHANGED_VARIABLE = Sign("an earlier line changed a variable", FAINT)
WRONG_RESULT = Sign("an exception, as a wrong number would give", LIKELY)
VARIABLE_IN_USE = Sign("the failure names the variable, or loads from its folder", STRONG)
READ_TOO_EARLY = Sign("a module was imported before the failing line set its variable", STRONG)

MOST_LATE_VARIABLES = 8
# Anything shorter could be in the failure's text by chance.
SHORTEST_NAME = 5
SHORTEST_VALUE = 8
LONGEST_VALUE_SHOWN = 300


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    run = evidence.run
    yield from _set_too_late(evidence)
    for index, effects in enumerate(run.effects[: run.at]):
        if effects.float_mode not in (None, "default"):
            yield _float_mode(evidence, index)
        if run.passed or evidence.script.step(run.lines[index]).is_setting:
            continue
        if effects.dlopen_flags is not None:
            facts = _DlopenFlags(evidence, index, effects.dlopen_flags)
            yield _hypothesis(evidence, index, State.DLOPEN_FLAGS, facts, CHANGED_STATE)
        for name, value in effects.variables.items():
            if not _is_set_by_failing_line(evidence, name, value):
                yield _variable(evidence, index, name, value)


def _set_too_late(evidence: Evidence) -> Iterator[Hypothesis]:
    """Yield each variable that the failing line sets for a module which is already imported."""
    run, twin = evidence.run, evidence.twins.get(evidence.run.failing_line)
    if run.passed or not twin or not twin.effects:
        return
    own = twin.effects[-1]
    settings = [(name, value) for name, value in own.variables.items() if value]
    for name, value in settings[:MOST_LATE_VARIABLES]:
        for index, earlier in enumerate(run.effects[: run.at]):
            shared = (file for module, file in earlier.modules.items() if module in own.modules)
            in_packages = (file for file in shared if file and evidence.files.package_of(file))
            reader = next((file for file in in_packages if _reads(file, name)), None)
            if reader and name not in earlier.variables:
                yield Hypothesis(
                    MECHANISM,
                    _SetTooLate(evidence, index, name, value, reader),
                    (READ_TOO_EARLY,),
                    (SetVariable(name, value),),
                    involved=(evidence.files.who(reader), name),
                    needs_proof=True,
                )
                break


def _reads(file: str, variable: str) -> bool:
    return holds_any(file, (f'"{variable}"'.encode(), f"'{variable}'".encode()))


def _is_set_by_failing_line(evidence: Evidence, name: str, value: str | None) -> bool:
    """Return whether the failing line, run alone, sets that very value and passes."""
    twin = evidence.twins.get(evidence.run.failing_line)
    return twin is not None and any(
        effects.variables.get(name, "") == value for effects in twin.effects
    )


def _float_mode(evidence: Evidence, index: int) -> Hypothesis:
    sign = WRONG_RESULT if evidence.run.exception else CHANGED_STATE
    # Nothing in a file marks the one that did it, so these are only the candidates.
    libraries = tuple(filter(evidence.files.package_of, evidence.run.effects[index].libraries))
    facts = _FloatMode(evidence, index)
    return _hypothesis(evidence, index, State.FLOAT_MODE, facts, sign, libraries, Concern.HARMFUL)


def _variable(evidence: Evidence, index: int, name: str, value: str | None) -> Hypothesis:
    is_named = len(name) >= SHORTEST_NAME and name in evidence.text
    loaded: tuple[str, ...] = ()
    if value and len(value) >= SHORTEST_VALUE:
        is_named = is_named or value in evidence.text
        late = (path for path, line in evidence.libraries.items() if line == evidence.run.at)
        loaded = tuple(path for path in late if path.startswith(value.rstrip("/") + "/"))
    sign = VARIABLE_IN_USE if is_named or loaded else CHANGED_VARIABLE
    facts = _Variable(evidence, index, name, value, loaded)
    return _hypothesis(evidence, index, name, facts, sign, loaded)


def _hypothesis(
    evidence: Evidence,
    index: int,
    what: State | str,
    facts: Facts,
    sign: Sign,
    libraries: tuple[str, ...] = (),
    concern: Concern = Concern.NONE,
) -> Hypothesis:
    package = _package_of_line(evidence, index)
    return Hypothesis(
        MECHANISM,
        facts,
        (sign,),
        tuple(changes.restore(evidence, what)),
        involved=(package, what.value if isinstance(what, State) else what),
        libraries=libraries,
        blame=package or None,
        difference=Altered(what),
        concern=concern,
    )


def _package_of_line(evidence: Evidence, index: int) -> str:
    """Return the package of the line's first import, or "" if it has none."""
    imports = names_in(evidence.run.lines[index]).imports
    if not imports:
        return ""
    installed = evidence.files.installed
    if installed and (owners := installed.providing(imports[0])):
        return owners[0].name
    return imports[0].partition(".")[0]


def _who(evidence: Evidence, index: int) -> str:
    return _package_of_line(evidence, index) or "an earlier line"


@dataclass(frozen=True)
class _FloatMode:
    evidence: Evidence
    index: int

    def describe(self, proof: Proof | None) -> Description:
        evidence, index = self.evidence, self.index
        mode = evidence.run.effects[index].float_mode
        if mode == "flush-to-zero":
            effect = (
                "turns on the CPU's flush-to-zero mode, as a library built with -ffast-math does "
                "when it is loaded. From then on every very small (subnormal) number in that "
                "thread becomes 0, in all packages, and results change silently."
            )
        else:
            effect = (
                "changes the way that the CPU rounds. From then on all floating-point results in "
                "that thread can differ, silently."
            )
        return Description(
            f"{quote(evidence, index)} {effect}",
            ((evidence.run.lines[index], f"turns on {mode}"),),
            lasting_fix="Build without -ffast-math and -Ofast, and leave the floating-point mode "
            "alone.",
            headline=f"{_who(evidence, index)} changes how the CPU calculates",
        )


@dataclass(frozen=True)
class _DlopenFlags:
    evidence: Evidence
    index: int
    flags: int

    def describe(self, proof: Proof | None) -> Description:
        evidence = self.evidence
        return Description(
            f"{quote(evidence, self.index)} changes the flags with which Python opens every later "
            f"extension module to {self.flags:#x}, and leaves them so. "
            f"{quote(evidence, evidence.run.at)} works only with the usual flags.",
            ((evidence.run.lines[self.index], "changes the dlopen flags"),),
            lasting_fix="Leave the dlopen flags as found on import.",
            headline=f"{_who(evidence, self.index)} changes how later packages are loaded",
        )


@dataclass(frozen=True)
class _Variable:
    evidence: Evidence
    index: int
    name: str
    value: str | None
    loaded: tuple[str, ...]  # the libraries that the failing line took from the variable's folder

    def describe(self, proof: Proof | None) -> Description:
        evidence, name, value = self.evidence, self.name, self.value
        verb = "removes" if value is None else "sets"
        change = f"{verb} the environment variable {name}"
        if value and is_shown(name) and len(value) < LONGEST_VALUE_SHOWN:
            change += f" to {value}"
        return Description(
            f"{quote(evidence, self.index)} {change}, for the whole process. {self._effect(proof)}",
            ((evidence.run.lines[self.index], f"{verb} {name}"),),
            lasting_fix=f"Leave {name} as found on import.",
            headline=f"{_who(evidence, self.index)} changes {name}",
        )

    def _effect(self, proof: Proof | None) -> str:
        later = quote(self.evidence, self.evidence.run.at)
        if self.loaded:
            library = self.evidence.files.describe(self.loaded[0])
            return f"That makes {later} load {library}, which was not built for it."
        if proof:
            return f"{later} passes without that change, and fails after it."
        return f"{later} then fails, with a message that points to it."


@dataclass(frozen=True)
class _SetTooLate:
    evidence: Evidence
    index: int  # of the line that imports the reader
    name: str
    value: str
    reader: str

    def describe(self, proof: Proof | None) -> Description:
        evidence, name, run = self.evidence, self.name, self.evidence.run
        package = evidence.files.who(self.reader)
        setting = f"{name}={self.value}" if is_shown(name) else name
        return Description(
            f"{package} reads the environment variable {name} once, when it is first imported. "
            f"{quote(evidence, run.at)} sets {setting} for it, but {quote(evidence, self.index)} "
            f"has imported {package} before that, so the setting comes too late.",
            (
                (run.lines[self.index], f"imports {package}, which reads {name}"),
                (run.failing_line, f"sets {name} too late"),
            ),
            headline=f"{package} is imported before {name} is set",
        )
