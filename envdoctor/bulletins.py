"""Tell the user the failure, its cause and its fix, each as soon as it is known."""

from collections.abc import Callable, Mapping

from envdoctor.changes.summary import summary_of
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.diagnose.symptoms import symptom, what_fails
from envdoctor.english import as_clause
from envdoctor.environment.secrets import scrub
from envdoctor.model.candidate import Candidate
from envdoctor.model.trial import Run, Trial
from envdoctor.model.workload import Script
from envdoctor.probe.progress import Progress
from envdoctor.search.records import Failure


class Bulletins:
    """What is told of the steps that the user has named."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def failure(self, failure: Failure, failed: Trial, script: Script) -> None:
        clause = symptom(failed).after(what_fails(failure, failed, script))
        self._tell("Found", clause, failed.experiment.environment.variables)

    def failed_command(self, failed: Run) -> None:
        self._progress.announce(f"Found: {symptom(failed).after('your command fails')}.")

    def cause(self, diagnosis: Diagnosis) -> None:
        """Tell the cause, or before it has been tested, the likeliest."""
        if headline := diagnosis.description.headline:
            label = "Cause" if diagnosis.proof or diagnosis.is_evident else "Likely cause"
            self._tell(label, as_clause(headline), diagnosis.evidence.variables)

    def fix(self, fix: Candidate, diagnosis: Diagnosis) -> None:
        summary = summary_of(fix.aimed or fix.changes, diagnosis.evidence.files)
        self._tell("Fix", summary, diagnosis.evidence.variables)

    def _tell(self, label: str, clause: str, variables: Mapping[str, str]) -> None:
        self._progress.tell_once(f"{label}: {scrub(clause, variables)}.")


class ReplayBulletins(Bulletins):
    """Of a program's imports, only the cause of the program's own failure is news."""

    def __init__(self, progress: Progress, is_the_programs: Callable[[Diagnosis], bool]) -> None:
        super().__init__(progress)
        self._is_the_programs = is_the_programs

    def failure(self, failure: Failure, failed: Trial, script: Script) -> None: ...

    def cause(self, diagnosis: Diagnosis) -> None:
        if self._is_the_programs(diagnosis):
            super().cause(diagnosis)

    def fix(self, fix: Candidate, diagnosis: Diagnosis) -> None: ...
