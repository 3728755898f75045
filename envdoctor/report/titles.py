"""What failed and who is to blame, in one line."""

from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.diagnose.script_case import ScriptCase
from envdoctor.diagnose.symptoms import symptom, what_fails
from envdoctor.english import as_clause, as_sentences
from envdoctor.evidence.endings import Ending, Part
from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms import python_error
from envdoctor.model.hypothesis import Hypothesis
from envdoctor.report.reproduction import Reproduction


def title_of(diagnosis: Diagnosis, reproduction: Reproduction, seen: Ending | None) -> str:
    case, evidence, headline = diagnosis.case, diagnosis.evidence, diagnosis.description.headline
    # Where an exercise has explained a program's failure, the program made a call of its own.
    if isinstance(case, ScriptCase) and not (seen and reproduction.stage == "exercise"):
        return with_cause(what_fails(case.failure, evidence.run, evidence.script), diagnosis)
    if headline and not diagnosis.script_cases:
        return as_sentences(headline)
    if evidence.run.passed:
        return diagnosis.hypothesis.mechanism.name
    ending = seen or Ending(Part.PROGRAM, evidence)
    if headline:
        return with_cause(f"{ending.part.value} {symptom(ending.evidence.run).verb}", diagnosis)
    return _program_title(diagnosis.hypothesis, ending.evidence, ending.part.value)


def with_cause(what: str, diagnosis: Diagnosis) -> str:
    """Return "torch crashes after mujoco: triton uses the wrong copy of LLVM", or the like."""
    if not (headline := diagnosis.description.headline):
        return as_sentences(symptom(diagnosis.evidence.run).after(what))
    cause, subject = as_clause(headline), what.partition(" ")[0]
    is_its_own = cause.startswith(f"{subject} ") and not cause.startswith(f"{subject} and ")
    if is_its_own and diagnosis.evidence.alone and " after " not in what:
        cause = f"it{cause.removeprefix(subject)}"
    is_sure = diagnosis.proof or diagnosis.is_evident
    return as_sentences(f"{what}: {cause}" if is_sure else f"{what}, probably as {cause}")


def as_one_clause(title: str) -> str:
    """Return a title as it reads after the verdict, which has a colon of its own."""
    return as_clause(title).replace(": ", ", as ", 1)


def _program_title(hypothesis: Hypothesis, evidence: Evidence, subject: str) -> str:
    """Return the title of a failure that was seen once, in a log or a watched run."""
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
