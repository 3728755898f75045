"""The pipeline that `scan`, `run`, `fix`, `compare` and `gym` share.

    steps -> orders -> cases -> diagnoses -> candidates

When the time runs out, the runner raises `Stopped`. Each stage catches that and keeps what it has,
so a partial result is reported like a whole one.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from envdoctor.bulletins import Bulletins
from envdoctor.diagnose.causes import confirmed_by, diagnose
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.diagnose.merge import merge
from envdoctor.diagnose.script_case import ScriptCase
from envdoctor.errors import Stopped
from envdoctor.model.candidate import Candidate
from envdoctor.model.change import Pin
from envdoctor.model.workload import Order
from envdoctor.orders.search import Search, Searcher
from envdoctor.orders.trials import RESERVE
from envdoctor.probe.runner import Runner
from envdoctor.remedies.propose import suggestions
from envdoctor.remedies.releases.search import ReleaseSearch
from envdoctor.remedies.verify_steps import StepVerifier
from envdoctor.search.records import Failure
from envdoctor.steps.target import Target

TRIALS_TO_PROVE, TRIALS_TO_VERIFY = 5, 4  # as a rule; they serve to show the progress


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


def examine(target: Target, runner: Runner, bulletins: Bulletins | None = None) -> Examination:
    return _Examiner(target, runner, bulletins or Bulletins(runner.progress)).examine()


class _Examiner:
    def __init__(self, target: Target, runner: Runner, bulletins: Bulletins) -> None:
        self._target, self._runner, self._bulletins = target, runner, bulletins
        self._searcher = Searcher(target, runner, partial(bulletins.failure, script=target.script))
        self._diagnoses: dict[Failure, Diagnosis] = {}
        self._candidates: dict[Diagnosis, list[Candidate]] = {}
        self._proven: dict[Diagnosis, Diagnosis] = {}  # by a release that was tried
        self._notices: dict[str, None] = {}

    def examine(self) -> Examination:
        runner, searcher = self._runner, self._searcher
        for _ in searcher.stages():
            if set(searcher.failures) - set(self._diagnoses):
                with searcher.going_on():
                    self._explain(searcher.result())
                runner.reserve(RESERVE)
        search = searcher.result()
        self._explain(search)

        diagnoses = merge([self._diagnoses[failure] for failure in search.known.failures])
        self._candidates = {diagnosis: [] for diagnosis in diagnoses}
        if diagnoses:
            with contextlib.suppress(Stopped), runner.expecting(search.has_seen):
                self._find_fixes(search)
        candidates = {
            self._proven.get(diagnosis, diagnosis): [*own, *suggestions(diagnosis)]
            for diagnosis, own in self._candidates.items()
        }
        notices = tuple(self._notices)
        return Examination(
            search, candidates, notices, runner.stopped, runner.unfinished, runner.seconds
        )

    def _explain(self, search: Search) -> None:
        """Diagnose each failure, unless its diagnosis from an earlier stage still holds."""
        self._runner.reserve(0)
        earlier, self._diagnoses = self._diagnoses, {}
        for failure in search.known.failures:
            diagnosis = earlier.get(failure)
            if diagnosis and diagnosis.holds_in(search):
                diagnosis.script_cases[0].search = search
            else:
                with self._runner.expecting(search.has_seen):
                    diagnosis = self._diagnose(ScriptCase(failure, search, self._runner))
            self._diagnoses[failure] = diagnosis

    def _diagnose(self, case: ScriptCase) -> Diagnosis:
        self._runner.progress.stage("Looking for the cause", TRIALS_TO_PROVE)
        earlier = list(self._diagnoses.values())
        diagnosis = diagnose(case, earlier, self._bulletins.cause)
        self._bulletins.cause(diagnosis)
        with contextlib.suppress(Stopped):
            return replace(diagnosis, secret_variables=case.secret_variables())
        return diagnosis

    def _find_fixes(self, search: Search) -> None:
        target, runner = self._target, self._runner
        runner.progress.stage("Trying fixes", TRIALS_TO_VERIFY)
        verifier = StepVerifier(self._candidates, search, runner, self._bulletins.fix)
        verifier.sift()
        for diagnosis, own in self._candidates.items() if target.request.try_versions else ():
            releases = _release_search(diagnosis, target, verifier, runner)
            own += releases.find()
            self._notices |= dict.fromkeys(filter(None, [releases.notice]))
            self._proven[diagnosis] = confirmed_by(diagnosis, own, diagnosis.script_cases[0])
        verifier.verify()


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
