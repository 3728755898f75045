"""The list of mechanisms, and the ranking of what they detect."""

from collections.abc import Callable, Iterator, Sequence

from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms import (
    abi_mismatch,
    child_crash,
    cxx_runtime_clash,
    duplicate_registration,
    executable_stack,
    illegal_instruction,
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
    Altered,
    Concern,
    Hypothesis,
    Mechanism,
)

DETECTORS: dict[Mechanism, Callable[[Evidence], Iterator[Hypothesis]]] = {
    module.MECHANISM: module.detect
    for module in (
        abi_mismatch,
        child_crash,
        cxx_runtime_clash,
        duplicate_registration,
        executable_stack,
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
CLASHES = {mechanism.name for mechanism in DETECTORS if mechanism.is_clash}


def rank(evidence: Evidence) -> list[Hypothesis]:
    """Every hypothesis that is worth an experiment or a warning, likeliest first."""
    found = (hypothesis for detect in DETECTORS.values() for hypothesis in detect(evidence))
    kept = (each for each in found if _is_worth_keeping(each, evidence))
    return sorted(kept, key=lambda hypothesis: -hypothesis.score)


def likeliest(
    evidence: Evidence, standing: Sequence[Hypothesis], refuted: Sequence[Hypothesis] = ()
) -> Hypothesis:
    """What to report where no experiment supports any of the `standing` hypotheses."""
    if standing and standing[0].score >= LIKELY:
        return standing[0]
    if evidence.run.exception and not any(map(_could_cause_an_exception, standing)):
        return python_error.hypothesis(evidence, evidence.run.exception)
    return unknown.hypothesis(evidence, [each.difference for each in refuted if each.difference])


def best_guess(evidence: Evidence) -> Hypothesis:
    """The cause of a failure on which no experiment is run."""
    return likeliest(evidence, rank(evidence))


def _is_worth_keeping(hypothesis: Hypothesis, evidence: Evidence) -> bool:
    is_proven = bool(evidence.guilty)
    return is_proven or hypothesis.score >= FAINT or hypothesis.concern > Concern.ROUTINE


def _could_cause_an_exception(hypothesis: Hypothesis) -> bool:
    """Native code differs in an unusual way, so the exception may be only a symptom."""
    is_native_difference = hypothesis.difference and not isinstance(hypothesis.difference, Altered)
    return bool(is_native_difference) and hypothesis.concern > Concern.ROUTINE
