"""Which of the command's imports a candidate is aimed at."""

from dataclasses import replace

from envdoctor.changes.for_command import aim, packages_of
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.model.candidate import Candidate
from envdoctor.model.change import Change, ImportFirst, OnImport
from envdoctor.model.program import Interpreted
from envdoctor.model.workload import Order, Script
from envdoctor.remedies.propose import lines_behind

CLASHING_LIBRARIES = 3  # of a hypothesis's libraries, these hold the culprit and the victim


def aimed_at_command(
    candidate: Candidate, diagnosis: Diagnosis, script: Script, process: Interpreted
) -> tuple[Change, ...]:
    """Return nothing if any of its changes cannot reach a command."""
    parts = [aim(change, _failing_lines(diagnosis), script) for change in candidate.changes]
    if not all(parts):
        return ()
    return tuple(_with_hidden_culprit(one, diagnosis, process) for part in parts for one in part)


def packages_involved(diagnosis: Diagnosis, script: Script) -> frozenset[str]:
    lines = (line for sequence in _failing_lines(diagnosis) for line in sequence)
    return packages_of([script.step(line).owner or line for line in lines], script)


def _failing_lines(diagnosis: Diagnosis) -> list[Order]:
    failures = [case.failure for case in diagnosis.script_cases]
    return [(*one.helpers, *one.lines) for one in failures] or [lines_behind(diagnosis)]


def _with_hidden_culprit(aimed: Change, diagnosis: Diagnosis, process: Interpreted) -> Change:
    """Aim the change also at any clashing package that its own packages import.

    A step may merely bring the culprit in, while another entry point imports that directly.
    """
    installed = diagnosis.evidence.files.installed
    if not isinstance(aimed, OnImport) or aimed.module or not installed:
        return aimed
    owners = filter(None, map(installed.owner, diagnosis.hypothesis.libraries[:CLASHING_LIBRARIES]))
    clashing = {package.partition(".")[0] for owner in owners for package in owner.packages}
    brought = {one.package for one in process.imports if aimed.packages & set(one.inside)}
    hidden = clashing & brought
    if isinstance(aimed.change, ImportFirst):
        hidden.discard(aimed.change.module.partition(".")[0])
    return replace(aimed, packages=aimed.packages | hidden)
