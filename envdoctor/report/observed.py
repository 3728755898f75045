"""Findings for what was seen once, and is not run again: in a log, or in a real program."""

from collections.abc import Iterator

from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms import teardown
from envdoctor.mechanisms.missing_library import ONLY_WARNED_OF
from envdoctor.mechanisms.ranking import rank
from envdoctor.remedies.propose import untested_candidates
from envdoctor.report.finding import FindingBuilder
from envdoctor.report.record import Finding


def observed_warnings(evidence: Evidence) -> Iterator[Diagnosis]:
    """Yield what went wrong at shutdown and, where nothing failed, a library that did not load."""
    hypotheses = list(teardown.ignored_exceptions(evidence))
    if evidence.run.passed:
        hypotheses += [
            hypothesis for hypothesis in rank(evidence) if hypothesis.score >= ONLY_WARNED_OF.weight
        ][:1]
    return (Diagnosis(evidence, hypothesis) for hypothesis in hypotheses)


def warning_findings(evidence: Evidence, builder: FindingBuilder) -> list[Finding]:
    return [
        builder.build(diagnosis, untested_candidates(diagnosis), severity="warning")
        for diagnosis in observed_warnings(evidence)
    ]
