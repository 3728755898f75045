"""Which of the command's imports a candidate is aimed at."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.changes.for_command import aim, packages_of
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.environment.variables import is_set_in_time
from envdoctor.model.candidate import Candidate
from envdoctor.model.change import Change, ImportFirst, OnImport, SetVariable
from envdoctor.model.hypothesis import CLASHING_LIBRARIES
from envdoctor.model.program import PythonProcess
from envdoctor.model.workload import Order, Script
from envdoctor.remedies.propose import lines_behind


def aimed_at_command(
    candidate: Candidate, diagnosis: Diagnosis, script: Script, process: PythonProcess
) -> Iterator[tuple[Change, ...]]:
    """Yield its changes in each form in which they can reach the command, the handiest first.

    A guard can set a variable that a library reads as it loads. If that comes too late, the shell
    still can.
    """
    failing = _failing_lines(diagnosis)
    parts = [aim(change, failing, script) for change in candidate.changes]
    if not all(parts):
        return
    aimed = tuple(
        _with_hidden_culprit(change, diagnosis, process) for part in parts for change in part
    )
    packages = packages_involved(diagnosis, script)
    by_guards = tuple(
        OnImport(change, packages) if packages and _suits_a_guard(change) else change
        for change in aimed
    )
    yield from dict.fromkeys((by_guards, aimed))


def packages_involved(diagnosis: Diagnosis, script: Script) -> frozenset[str]:
    lines = (line for sequence in _failing_lines(diagnosis) for line in sequence)
    return packages_of([script.step(line).owner or line for line in lines], script)


def _suits_a_guard(change: Change) -> bool:
    return isinstance(change, SetVariable) and is_set_in_time(change.name)


def _failing_lines(diagnosis: Diagnosis) -> list[Order]:
    failures = [case.failure for case in diagnosis.script_cases]
    return [(*failure.helpers, *failure.lines) for failure in failures] or [lines_behind(diagnosis)]


def _with_hidden_culprit(aimed: Change, diagnosis: Diagnosis, process: PythonProcess) -> Change:
    """Aim the change also at any clashing package that its own packages import.

    A step may merely bring the culprit in, while another entry point imports that directly.
    """
    installed = diagnosis.evidence.files.installed
    if not isinstance(aimed, OnImport) or aimed.module or not installed:
        return aimed
    owners = filter(None, map(installed.owner, diagnosis.hypothesis.libraries[:CLASHING_LIBRARIES]))
    clashing = {package.partition(".")[0] for owner in owners for package in owner.packages}
    brought = {
        imported.package for imported in process.imports if aimed.packages & set(imported.inside)
    }
    hidden = clashing & brought
    if isinstance(aimed.change, ImportFirst):
        hidden.discard(aimed.change.module.partition(".")[0])
    return replace(aimed, packages=aimed.packages | hidden)
