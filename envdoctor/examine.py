"""The pipeline that `scan`, `run`, `fix`, `compare` and `gym` share.

    steps -> orders -> cases -> diagnoses -> candidates

When the time runs out, the runner raises `Stopped`. Each stage catches that and keeps what it has,
so a partial result is reported like a whole one.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from envdoctor.diagnose.causes import confirmed_by, diagnose
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.diagnose.merge import merge
from envdoctor.diagnose.script_case import ScriptCase
from envdoctor.errors import Stopped
from envdoctor.model.candidate import Candidate
from envdoctor.model.change import Pin
from envdoctor.model.workload import Order
from envdoctor.orders.search import Search, search_orders
from envdoctor.probe.runner import Runner
from envdoctor.remedies.propose import suggestions
from envdoctor.remedies.releases.search import ReleaseSearch
from envdoctor.remedies.sift import sift
from envdoctor.remedies.verify_steps import StepVerifier
from envdoctor.steps.target import Target


@dataclass(frozen=True)
class Examination:
    search: Search
    candidates: Mapping[Diagnosis, Sequence[Candidate]]  # of each diagnosis
    notices: tuple[str, ...]
    stopped: Stopped | None
    unfinished: tuple[Order, ...]  # the trials that were still running when it was stopped
    seconds: float

    @property
    def diagnoses(self) -> list[Diagnosis]:
        return list(self.candidates)


def examine(target: Target, runner: Runner) -> Examination:
    search = search_orders(target, runner)

    runner.progress.stage("Looking for the cause")
    diagnoses = merge(_diagnose_each(search, runner))

    runner.progress.stage("Trying fixes")
    candidates: dict[Diagnosis, list[Candidate]] = {diagnosis: [] for diagnosis in diagnoses}
    notices: dict[str, None] = {}
    proven: dict[Diagnosis, Diagnosis] = {}
    with contextlib.suppress(Stopped):
        for diagnosis, own in candidates.items():
            own += sift(diagnosis, search, runner, wants_all=target.effort.tries_every_change)
        if diagnoses:
            verifier = StepVerifier(candidates, search, runner)
            for diagnosis, own in candidates.items() if target.request.try_versions else ():
                releases = _release_search(diagnosis, target, verifier, runner)
                own += releases.find()
                notices |= dict.fromkeys(filter(None, [releases.notice]))
                proven[diagnosis] = confirmed_by(diagnosis, own, diagnosis.script_cases[0])
            verifier.verify()
    for diagnosis, own in candidates.items():
        own += suggestions(diagnosis)
    candidates = {proven.get(diagnosis, diagnosis): own for diagnosis, own in candidates.items()}

    return Examination(
        search, candidates, tuple(notices), runner.stopped, runner.unfinished, runner.seconds
    )


def _release_search(
    diagnosis: Diagnosis, target: Target, verifier: StepVerifier, runner: Runner
) -> ReleaseSearch:
    first, *others = diagnosis.script_cases

    def suits(pins: Sequence[Pin]) -> bool:
        why = "see that a release cures each failure"
        return all(case.run(pins, why).passed for case in others) and verifier.suits_all(pins)

    return ReleaseSearch(
        diagnosis, first, target.files.installed, target.environment, runner, suits
    )


def _diagnose_each(search: Search, runner: Runner) -> list[Diagnosis]:
    diagnoses: list[Diagnosis] = []
    for failure in search.known.failures:
        case = ScriptCase(failure, search, runner)
        diagnoses.append(diagnose(case, diagnoses))
        with contextlib.suppress(Stopped):
            diagnoses[-1] = replace(diagnoses[-1], secret_variables=case.secret_variables())
    return diagnoses
