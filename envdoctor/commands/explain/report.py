"""The report on a pasted log, with the command that would confirm what it suspects."""

import dataclasses
import os
import shlex

from msgspec.structs import replace

from envdoctor.config import Config
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.evidence.endings import Ending, Part
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.log.context import script_in
from envdoctor.knowledge.packages import is_ordinary_bystander
from envdoctor.mechanisms import python_error
from envdoctor.mechanisms.ranking import rank
from envdoctor.model.hypothesis import LIKELY, Mechanism
from envdoctor.model.stack import Frame
from envdoctor.remedies.propose import untested_candidates
from envdoctor.report.common import new_report, verdict_of
from envdoctor.report.finding import FindingBuilder, in_report_order
from envdoctor.report.observed import observed_warnings
from envdoctor.report.record import Report

MOST_STEPS = 4  # so that the scan runs every order
_NOT_RECOGNISED = "the cause is unknown: this text holds no traceback, crash or loader error."
_WHAT_NEXT = "To get one, run the program as `envdoctor run -- python YOUR_SCRIPT.py`."


def settle_outcome(evidence: Evidence) -> Evidence:
    """A log with no crash and no exception shows a failure only if it holds a fatal message."""
    if evidence.run.outcome != "exit":
        return evidence
    passed = dataclasses.replace(evidence, run=dataclasses.replace(evidence.run, outcome="ok"))
    is_harmless = any(match.row.is_harmless for match in passed.known)
    if is_harmless or not any(guess.score >= LIKELY for guess in rank(evidence)):
        return passed
    return evidence


def log_report(evidence: Evidence, config: Config) -> Report:
    evidence = settle_outcome(evidence)
    failures = [] if evidence.run.passed else [Diagnosis.guessed(evidence)]
    findings = in_report_order(
        FindingBuilder(config.ignore).build(
            diagnosis,
            untested_candidates(diagnosis),
            severity="error" if diagnosis in failures else "warning",
            seen=Ending(Part.PROGRAM, evidence) if diagnosis in failures else None,
            output="",
            next_command=_next_command(diagnosis.hypothesis.mechanism, evidence),
        )
        for diagnosis in (*failures, *observed_warnings(evidence))
    )
    if findings:
        summary = f"{findings[0].title}; suspected from the log alone."
        report = replace(new_report("explain", verdict_of(findings), summary), findings=findings)
    else:
        report = new_report("explain", "inconclusive", _NOT_RECOGNISED)
    if evidence.system != "Linux":
        notice = (
            f"This log is from {evidence.system}. envdoctor can read it, but it runs experiments "
            "only on Linux, and knows fewer failures of other systems."
        )
        return replace(report, notices=(notice,))
    if not findings:
        return replace(report, notices=(_WHAT_NEXT,))
    return report


def _next_command(mechanism: Mechanism, evidence: Evidence) -> str | None:
    """Return `fix` for a script that the log names. Without one, a scan shows a failing import."""
    if evidence.system != "Linux":
        return None
    crash, steps, script = evidence.crash, _steps(evidence), _script(evidence)
    watch = shlex.join(["envdoctor", "run", "--", "python", script or "YOUR_SCRIPT.py"])
    if mechanism is python_error.MECHANISM or (crash and crash.signal == "SIGKILL"):
        return watch
    if script:
        return shlex.join(["envdoctor", "fix", script])
    is_importing = not evidence.python_frames or evidence.unresolved or _fails_in_import(evidence)
    if not is_importing or (crash and crash.child):
        return watch
    may_be_a_clash = crash is not None or mechanism.is_clash
    # A clash takes two packages. If the log names fewer, a scan of everything may find the other.
    names_one_side_only = len(steps) == 1 and not evidence.unresolved
    if may_be_a_clash and (not steps or names_one_side_only):
        return "envdoctor scan"
    return shlex.join(["envdoctor", "scan", *steps]) if steps else watch


def _fails_in_import(evidence: Evidence) -> bool:
    in_packages = (frame for frame in _frames(evidence) if evidence.files.party(frame.file))
    is_import_error = any(raised.type == "ImportError" for raised in evidence.raised)
    return is_import_error or any(frame.function == "<module>" for frame in in_packages)


def _frames(evidence: Evidence) -> list[Frame]:
    behind = (frame for raised in evidence.raised for frame in raised.frames)
    return [*evidence.python_frames, *behind]


def _steps(evidence: Evidence) -> list[str]:
    """The packages in the order of their mention, and last the one in which it failed."""
    importing = (frame for frame in _frames(evidence) if frame.function == "<module>")
    parties = filter(None, (evidence.files.party(frame.file) for frame in importing))
    last = [*parties, *evidence.packages][:1]
    suspects = (name for name in evidence.imports if name in evidence.packages)
    others = [name for name in suspects if not is_ordinary_bystander(name)]
    names = [*(name for name in others if name not in last), *last]
    return [name for name in names if name.isidentifier()][-MOST_STEPS:]


def _script(evidence: Evidence) -> str | None:
    """Return the one on the log's command line, or else the outermost of the user's own."""
    own = [
        os.path.basename(frame.file)
        for frame in _frames(evidence)
        if frame.function == "<module>" and frame.file.endswith(".py")
        if not evidence.files.party(frame.file) and "/lib/python" not in frame.file
    ]
    outermost = own[-1] if own and own[-1] != "__init__.py" else None
    return script_in(evidence.run.output.splitlines()) or outermost
