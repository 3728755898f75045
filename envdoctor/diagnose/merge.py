"""One clash can fail in several orders and at several lines. Together those get one diagnosis."""

from collections.abc import Sequence
from dataclasses import replace

from envdoctor.diagnose.diagnosis import Diagnosis


def merge(diagnoses: Sequence[Diagnosis]) -> list[Diagnosis]:
    """Return the best proven diagnosis of each cause, with the others of that cause in it."""
    groups: list[list[Diagnosis]] = []
    for diagnosis in diagnoses:
        for group in groups:
            if any(_has_same_cause(diagnosis, other) for other in group):
                group.append(diagnosis)
                break
        else:
            groups.append([diagnosis])
    ranked = (sorted(group, key=_precedence) for group in groups)
    return [replace(best, others=tuple(others)) for best, *others in ranked]


def _precedence(diagnosis: Diagnosis) -> tuple[bool, bool, bool, int]:
    proof, case = diagnosis.proof, diagnosis.case
    has_symbols = bool(proof and proof.symbols)
    is_intermittent = bool(case and case.tally().is_intermittent)
    return not proof, not has_symbols, is_intermittent, len(diagnosis.lines)


def _has_same_cause(one: Diagnosis, other: Diagnosis) -> bool:
    first, second = one.hypothesis, other.hypothesis
    if one.id == other.id:
        return True
    if not (first.mechanism.is_clash and second.mechanism.is_clash):
        return False
    # The mechanism can differ with the order, and one culprit can have several victims.
    is_same_culprit = first.libraries[:1] == second.libraries[:1]
    has_same_symbol = bool(set(first.symbols[:1]) & set(second.symbols[:1]))
    return set(first.involved) == set(second.involved) or (is_same_culprit and has_same_symbol)
