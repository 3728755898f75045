"""From a failure to its cause: gather the evidence, rank the hypotheses, and test the best."""

import contextlib
from dataclasses import dataclass, field, replace

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import LIKELY, Hypothesis
from envdoctor.diagnose.ranking import hypotheses, unknown
from envdoctor.environment.variables import unshown
from envdoctor.errors import Stopped
from envdoctor.model.trial import Job, Trial
from envdoctor.pipeline.study import Study
from envdoctor.remedy.candidates import changes_for
from envdoctor.remedy.change import Change
from envdoctor.report.words import listed
from envdoctor.search.model import Failure, Order
from envdoctor.search.shrink import shrink

MOST_HYPOTHESES = 6


@dataclass
class Diagnosis:
    failure: Failure
    case: Case
    hypothesis: Hypothesis
    cures: list[Change] = field(default_factory=list)  # with each, the reproducer passes
    useless: list[Change] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def proof(self) -> Change | None:
        return next((change for change in self.cures if change.tests_cause), None)


def investigate(failure: Failure, study: Study) -> Diagnosis:
    """With no time left it still returns what the search's own trial supports."""
    trial, lazy, remarks = study.lab.failed[failure.lines], None, []
    with contextlib.suppress(Stopped):
        trial, lazy = _gather(failure, study)
        remarks += _hidden_variables(failure, study)
    case = study.case(trial, failure.alone, lazy, failure.helpers)
    remarks += _gaps(trial)
    ranked = hypotheses(case)
    rivals = [
        h for h in ranked if h.score >= ranked[0].score / 2 or h.score < LIKELY > ranked[0].score
    ]
    results: dict[str, bool] = {}
    tested = []
    with contextlib.suppress(Stopped):
        for hypothesis in rivals[:MOST_HYPOTHESES]:
            tested.append(
                _test(Diagnosis(failure, case, hypothesis, remarks=remarks), study, results)
            )
            if proof := tested[-1].proof:
                proven = _what_it_proves(proof, rivals[: len(tested)], failure, study)
                return replace(tested[-1], hypothesis=proven)
    if ranked and ranked[0].score >= LIKELY:
        return tested[0] if tested else Diagnosis(failure, case, ranked[0], remarks=remarks)
    cures = [change for diagnosis in tested for change in diagnosis.cures]
    useless = {c.summary: c for diagnosis in tested for c in diagnosis.useless}
    return Diagnosis(failure, case, unknown(case), cures[:1], list(useless.values())[:4], remarks)


def passes(study: Study, job: Job, times: int) -> bool:
    return all(trial.passed for _, trial in study.bench.stream([job] * times, lambda same: same))


def _gather(failure: Failure, study: Study) -> tuple[Trial, Trial | None]:
    bench, first = study.bench, study.lab.failed[failure.lines]
    if first.out_of_memory:
        return first, None
    job = replace(bench.job(failure.lines), traced=True)
    watched, lazily = replace(job, stacks=True), replace(job, lazy=True)
    trial, *lazy = bench.run_all([watched] if failure.alone else [watched, lazily])
    # ptrace shifts timing and addresses, and can scare a failure away.
    retries = [job] + [watched] * (failure.tally.repeats - 1)
    while trial.passed and retries:
        trial = bench.run_alone(retries.pop())
    if trial.passed:
        return first, None
    return trial, next((each for each in lazy if not each.passed and each.at == trial.at), None)


def _test(diagnosis: Diagnosis, study: Study, results: dict[str, bool]) -> Diagnosis:
    bench, lines = study.bench, diagnosis.failure.lines
    changes = changes_for(diagnosis.hypothesis, diagnosis.case, study.solos())
    new = [change for change in changes if change.summary not in results]
    jobs = [bench.job(change.apply(lines), change.variables) for change in new]
    for change, job, trial in zip(new, jobs, bench.run_all(jobs), strict=True):
        results[change.summary] = trial.passed and passes(
            study, job, diagnosis.failure.tally.repeats - 1
        )
    for change in changes:
        (diagnosis.cures if results[change.summary] else diagnosis.useless).append(change)
    return diagnosis


def _what_it_proves(
    proof: Change, rivals: list[Hypothesis], failure: Failure, study: Study
) -> Hypothesis:
    """A change made for the last of `rivals` may have removed a likelier one's cause as well."""
    if likelier := [hypothesis for hypothesis in rivals[:-1] if hypothesis.difference]:
        job = study.bench.job(proof.apply(failure.lines), proof.variables)
        left = study.case(study.bench.run_alone(replace(job, traced=True))).differences
        return next((h for h in likelier if h.difference not in left), rivals[-1])
    return rivals[-1]


def _gaps(trial: Trial) -> list[str]:
    gaps = []
    if not trial.trace:
        gaps.append("the loader gave no trace, so only the memory map was compared")
    elif not trial.trace.bindings:
        gaps.append("the loader logs no symbol bindings, so they were worked out from the files")
    if trial.stack_problem and trial.outcome in ("signal", "hang"):
        gaps.append(trial.stack_problem)
    return [f"Missing evidence: {'; '.join(gaps)}."] if gaps else []


def _hidden_variables(failure: Failure, study: Study) -> list[str]:
    """See that the reproducer also fails in a fresh shell, and if not, what it lacks there."""
    bench = study.bench
    if failure.tally.repeats > 1 or study.lab.failed[failure.lines].outcome == "hang":
        return []
    hidden, job = tuple(unshown(bench.environment)), bench.job(failure.lines)

    def fails_with(names: Order) -> bool:
        kept = {n: value for n, value in job.environment.items() if n in names or n not in hidden}
        return not bench.run_alone(replace(job, environment=kept)).passed

    if not hidden or study.lab.failed[failure.lines].out_of_memory or fails_with(()):
        return []
    needed = shrink(hidden, lambda tries: next(filter(fails_with, tries), None), keep_last=False)
    return [
        f"The reproducer also needs {listed(needed)} to be set as it was here; the value is not "
        "shown."
    ]
