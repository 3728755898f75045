"""The list of mechanisms, and the ranking of what they detect."""

from collections.abc import Callable, Iterator, Sequence

from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms import (
    abi_mismatch,
    api_mismatch,
    child_crash,
    cxx_runtime_clash,
    duplicate_registration,
    executable_stack,
    foreign_data_files,
    fork_after_threads,
    illegal_instruction,
    known_failure,
    missing_library,
    native_bug,
    overlapping_distributions,
    process_state,
    python_error,
    shadowed_in_child,
    shadowed_library,
    shadowed_package,
    static_tls,
    symbol_interposition,
    teardown,
    threading_runtime,
    unique_symbol,
    unknown,
    unmet_requirement,
)
from envdoctor.mechanisms.abi_mismatch import foreign_build, framework, missing_symbol, other_python
from envdoctor.model.hypothesis import (
    CERTAIN,
    FAINT,
    LIKELY,
    Concern,
    Hypothesis,
    Mechanism,
    Moved,
    Shadowed,
)

_OF_ONE_MECHANISM = (
    abi_mismatch,
    api_mismatch,
    child_crash,
    cxx_runtime_clash,
    duplicate_registration,
    executable_stack,
    foreign_data_files,
    fork_after_threads,
    illegal_instruction,
    missing_library,
    overlapping_distributions,
    process_state,
    shadowed_library,
    shadowed_package,
    static_tls,
    symbol_interposition,
    teardown,
    threading_runtime,
    unique_symbol,
)
DETECTORS: tuple[Callable[[Evidence], Iterator[Hypothesis]], ...] = tuple(
    module.detect
    for module in (*_OF_ONE_MECHANISM, python_error, shadowed_in_child, unmet_requirement)
)
MECHANISMS: dict[str, Mechanism] = {
    module.MECHANISM.name: module.MECHANISM
    for module in (*_OF_ONE_MECHANISM, native_bug, python_error, unknown)
}
CLASHES = {name for name, mechanism in MECHANISMS.items() if mechanism.is_clash}
# Of two hypotheses with one score, the one whose sign stands higher here comes first. Those with
# none of these come after, in the order of the detectors.
PRECEDENCE = (
    # CERTAIN
    python_error.OWN_FILE_HIDES_A_MODULE,
    shadowed_package.HIDES_A_PACKAGE,
    known_failure.DECISIVE_WITHOUT_FILES,
    foreign_build.FOREIGN_FILE,
    # NEARLY_CERTAIN
    missing_library.HELPER_DEFINES_IT,
    # VERY_STRONG
    shadowed_library.MISSED_QUIETLY,
    known_failure.DECISIVE_MESSAGE,
    duplicate_registration.HOLDERS_UNKNOWN,
    missing_library.MISSED_BEFORE_DYING,
    shadowed_library.VERSION_NOT_FOUND,
    # STRONG
    framework.FRAMEWORK_SYMBOL,
    framework.FRAMEWORK_LIBRARY,  # also among the certain ones
    overlapping_distributions.PART_IS_MISSING,
    # VERY_LIKELY
    known_failure.KNOWN_MESSAGE,
    # LIKELY
    process_state.WRONG_RESULT,
    shadowed_library.LACKS_A_SYMBOL,
    threading_runtime.INSIDE_ONE_OF_TWO,
    # POSSIBLE
    missing_library.ONLY_WARNED_OF,
    # SLIGHT
    overlapping_distributions.INVOLVED,
    # FAINT
    shadowed_library.OTHER_BUILD,
    process_state.CHANGED_VARIABLE,
)
# In each of these, the error names what is wrong and the installed files bear it out. They score
# below CERTAIN only so that a cause which goes deeper can come first.
_SHOWN_BY_THE_FILES = (
    api_mismatch.NAME_MISSING,
    foreign_build.FOREIGN_NAME,
    framework.FRAMEWORK_SYMBOL,
    missing_symbol.OWNER_FOUND,
    missing_symbol.SYMBOL_MISSING,
    other_python.TWO_VERSIONS,
    overlapping_distributions.LACKS_THE_SYMBOL,
    shadowed_library.VERSION_NOT_FOUND,
)


def rank(evidence: Evidence) -> list[Hypothesis]:
    """Return every hypothesis that is worth an experiment or a warning, likeliest first."""
    found = [hypothesis for detect in DETECTORS for hypothesis in detect(evidence)]
    found += known_failure.detect(evidence, MECHANISMS)
    kept = (hypothesis for hypothesis in found if _is_worth_keeping(hypothesis, evidence))
    return sorted(kept, key=lambda hypothesis: (-hypothesis.score, _precedence(hypothesis)))


def _precedence(hypothesis: Hypothesis) -> int:
    places = (PRECEDENCE.index(sign) for sign in hypothesis.signs if sign in PRECEDENCE)
    return min(places, default=len(PRECEDENCE))


def likeliest(
    evidence: Evidence, standing: Sequence[Hypothesis], refuted: Sequence[Hypothesis] = ()
) -> Hypothesis:
    """Return what to report where no experiment supports any of the `standing` hypotheses."""
    standing = [hypothesis for hypothesis in standing if not hypothesis.needs_proof]
    if standing and standing[0].score >= LIKELY:
        return standing[0]
    exception = evidence.run.exception
    if exception and evidence.is_ordinary and not any(map(_could_cause_an_exception, standing)):
        return python_error.hypothesis(evidence, exception)
    if bug := native_bug.hypothesis(evidence, standing):
        return bug
    return unknown.hypothesis(evidence, [cause.difference for cause in refuted if cause.difference])


def is_beyond_doubt(hypothesis: Hypothesis) -> bool:
    """Return whether it needs no experiment, where the installed files could be read."""
    is_shown = any(sign in _SHOWN_BY_THE_FILES for sign in hypothesis.signs)
    return is_shown or hypothesis.score >= CERTAIN


def best_guess(evidence: Evidence) -> Hypothesis:
    """Return the cause of a failure on which no experiment is run."""
    return likeliest(evidence, rank(evidence))


def _is_worth_keeping(hypothesis: Hypothesis, evidence: Evidence) -> bool:
    is_proven = bool(evidence.guilty)
    return is_proven or hypothesis.score >= FAINT or hypothesis.concern > Concern.ROUTINE


def _could_cause_an_exception(hypothesis: Hypothesis) -> bool:
    """Return whether native code differs so unusually that an exception may be a symptom."""
    return (
        isinstance(hypothesis.difference, Moved | Shadowed) and hypothesis.concern > Concern.ROUTINE
    )
