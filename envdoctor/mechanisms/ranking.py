"""The list of mechanisms, and the ranking of what they detect."""

from collections.abc import Callable, Iterator, Sequence

from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms import (
    abi_mismatch,
    child_crash,
    cxx_runtime_clash,
    duplicate_registration,
    executable_stack,
    foreign_data_files,
    fork_after_threads,
    illegal_instruction,
    known_failure,
    missing_library,
    overlapping_distributions,
    process_state,
    python_error,
    shadowed_library,
    static_tls,
    symbol_interposition,
    threading_runtime,
    unique_symbol,
    unknown,
)
from envdoctor.model.hypothesis import (
    FAINT,
    LIKELY,
    Concern,
    Hypothesis,
    Mechanism,
    Moved,
    Shadowed,
)

DETECTORS: dict[Mechanism, Callable[[Evidence], Iterator[Hypothesis]]] = {
    module.MECHANISM: module.detect
    for module in (
        abi_mismatch,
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
        static_tls,
        symbol_interposition,
        threading_runtime,
        unique_symbol,
    )
}
MECHANISMS = {each.name: each for each in (*DETECTORS, python_error.MECHANISM, unknown.MECHANISM)}
CLASHES = {mechanism.name for mechanism in DETECTORS if mechanism.is_clash}


def rank(evidence: Evidence) -> list[Hypothesis]:
    """Every hypothesis that is worth an experiment or a warning, likeliest first."""
    found = [hypothesis for detect in DETECTORS.values() for hypothesis in detect(evidence)]
    found += known_failure.detect(evidence, MECHANISMS)
    kept = (each for each in found if _is_worth_keeping(each, evidence))
    return sorted(kept, key=lambda hypothesis: -hypothesis.score)


def likeliest(
    evidence: Evidence, standing: Sequence[Hypothesis], refuted: Sequence[Hypothesis] = ()
) -> Hypothesis:
    """What to report where no experiment supports any of the `standing` hypotheses."""
    if standing and standing[0].score >= LIKELY:
        return standing[0]
    exception = evidence.run.exception
    if exception and evidence.is_ordinary and not any(map(_could_cause_an_exception, standing)):
        return python_error.hypothesis(evidence, exception)
    return unknown.hypothesis(evidence, [each.difference for each in refuted if each.difference])


def best_guess(evidence: Evidence) -> Hypothesis:
    """The cause of a failure on which no experiment is run."""
    return likeliest(evidence, rank(evidence))


def _is_worth_keeping(hypothesis: Hypothesis, evidence: Evidence) -> bool:
    is_proven = bool(evidence.guilty)
    return is_proven or hypothesis.score >= FAINT or hypothesis.concern > Concern.ROUTINE


def _could_cause_an_exception(hypothesis: Hypothesis) -> bool:
    """Native code differs in an unusual way, so the exception may be only a symptom."""
    return (
        isinstance(hypothesis.difference, Moved | Shadowed) and hypothesis.concern > Concern.ROUTINE
    )
