"""What failed and how, in one line."""

from typing import NamedTuple

from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.diagnose.script_case import ScriptCase
from envdoctor.english import as_sentences, listed, short
from envdoctor.evidence.endings import Ending, Part
from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms import python_error
from envdoctor.model.hypothesis import Description, Hypothesis
from envdoctor.model.trial import Run
from envdoctor.model.workload import Script
from envdoctor.report.record import Kind
from envdoctor.report.reproduction import Reproduction
from envdoctor.search.records import Failure
from envdoctor.source.names import names_in


class Symptom(NamedTuple):
    verb: str
    detail: str = ""

    @property
    def brief(self) -> str:
        return self.detail or self.verb

    def after(self, text: str) -> str:
        """The text, and then any detail in brackets."""
        if not self.detail:
            return text
        return f"{text} ({self.detail})"


def symptom(run: Run) -> Symptom:
    if run.out_of_memory:
        return Symptom("is killed", "out of memory")
    if run.exception and run.signal:
        return Symptom("fails", f"{run.exception.type}, then {run.signal}")
    if run.exception:
        return Symptom("fails", run.exception.type)
    if run.signal in ("SIGKILL", "SIGTERM"):
        return Symptom("is killed", run.signal)
    if run.signal:
        return Symptom("crashes", run.signal)
    if run.outcome == "hang":
        return Symptom("hangs")
    if run.at == len(run.lines):
        return Symptom("fails", f"status {run.status}")
    return Symptom("ends the process", f"status {run.status}")


def name_of(line: str, script: Script) -> str:
    if name := script.step(line).name:
        return name
    if names_in(line).module:
        return short(line)
    return f"`{short(line)}`"


def title_of(
    diagnosis: Diagnosis, description: Description, reproduction: Reproduction, seen: Ending | None
) -> str:
    case, evidence = diagnosis.case, diagnosis.evidence
    # Where an exercise has explained a program's failure, the program made a call of its own.
    if isinstance(case, ScriptCase) and not (seen and reproduction.stage == "exercise"):
        return _failure_title(case.failure, evidence.run, reproduction.kind, evidence.script)
    if description.headline and not diagnosis.script_cases:
        return description.headline
    if evidence.run.passed:
        return diagnosis.hypothesis.mechanism.name
    ending = seen or Ending(Part.PROGRAM, evidence)
    return _program_title(diagnosis.hypothesis, ending.evidence, ending.part.value)


def _failure_title(failure: Failure, run: Run, kind: Kind | None, script: Script) -> str:
    lines = [line for line in failure.lines if not script.step(line).is_setting]
    *before, last = (name_of(line, script) for line in lines or failure.lines)
    seen = symptom(run)
    verb = f"sometimes {seen.verb}" if failure.tally.is_intermittent else seen.verb
    if run.died_in_pause:
        title = f"A background thread {verb} just after {listed([*before, last])}"
    elif failure.at_exit:
        title = f"Python {verb} at exit after {listed([*before, last])}"
    elif kind == "alone":
        title = f"{last} {verb} by itself"
    elif kind == "only-after-another":
        helpers = [name_of(step, script) for step in failure.helpers]
        title = f"{last} works only after {listed(helpers)}"
    else:
        title = f"{last} {verb} after {listed(before)}"
    if kind == "every-order":
        title += ", and no other order works"
    return as_sentences(seen.after(title))


def _program_title(hypothesis: Hypothesis, evidence: Evidence, subject: str) -> str:
    """For a failure that was seen once, in a log or a watched run."""
    run = evidence.run
    if run.out_of_memory:
        return f"{subject} was killed (out of memory)"
    if run.exception and hypothesis.mechanism == python_error.MECHANISM:
        return f"{subject} raised {run.exception.root.type}, which is not a native conflict"
    if run.exception:
        return f"{subject} raised {run.exception.root.type}"
    if run.outcome == "hang":
        return f"{subject} hangs"
    if run.signal and (frame := evidence.telling_frame):
        return f"{subject} crashed in {evidence.files.describe(frame.file)} ({run.signal})"
    if run.signal:
        return f"{subject} crashed ({run.signal})"
    if run.status:
        return f"{subject} ended with status {run.status}"
    return f"{subject} failed to load a library"
