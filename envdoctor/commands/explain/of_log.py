"""The findings in a log, with the command that would confirm what they suspect."""

import os
import shlex
from collections.abc import Iterator, Sequence

from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.evidence.endings import Ending, Part
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files
from envdoctor.evidence.own_error import calls_in_packages
from envdoctor.knowledge.packages import is_ordinary_bystander
from envdoctor.mechanisms import python_error
from envdoctor.model.stack import Frame
from envdoctor.remedies.propose import untested_candidates
from envdoctor.report.finding import FindingBuilder
from envdoctor.report.observed import observed_warnings
from envdoctor.report.record import Finding

MOST_STEPS = 4  # so that the scan runs every order
_NO_SCRIPTS = ("__init__.py", "__main__.py", "setup.py")  # an import, -m or pip runs these
_FOR_A_STACK = (
    "The log has no stack. To get Python's next time, set `PYTHONFAULTHANDLER=1` in the job. For "
    "the native one too, set `ulimit -c unlimited`, and give the core file to `envdoctor explain`."
)
_CORE_WAS_DUMPED = (
    "The log says that a core was dumped. Look for it in the job's working folder, or with "
    "`coredumpctl list`; /proc/sys/kernel/core_pattern says where cores go."
)


def log_findings(
    evidence: Evidence, builder: FindingBuilder, script: str | None
) -> Iterator[Finding]:
    """Yield its failure and its warnings. `script` is the one that any of the logs starts."""
    failures = [] if evidence.run.passed else [Diagnosis.guessed(evidence)]
    for diagnosis in (*failures, *observed_warnings(evidence)):
        is_failure = diagnosis in failures
        yield builder.build(
            diagnosis,
            untested_candidates(diagnosis),
            severity="error" if is_failure else "warning",
            seen=Ending(Part.PROGRAM, evidence) if is_failure else None,
            remarks=tuple(_how_to_get_a_stack(evidence)) if is_failure else (),
            output="",
            next_command=_next_command(diagnosis, script),
        )


def _how_to_get_a_stack(evidence: Evidence) -> Iterator[str]:
    crash = evidence.crash
    if not crash or crash.signal == "SIGKILL" or evidence.system != "Linux":
        return  # a process that is killed can write nothing
    has_no_stack = not crash.python and len(crash.native) <= 1  # dmesg names one library
    if has_no_stack:
        yield _FOR_A_STACK
    if has_no_stack and "core dumped" in evidence.run.output:
        yield _CORE_WAS_DUMPED


def _next_command(diagnosis: Diagnosis, named: str | None) -> str | None:
    """Return `fix` for a script that the log names. Without one, a scan shows a failing import."""
    evidence, mechanism = diagnosis.evidence, diagnosis.hypothesis.mechanism
    if evidence.system != "Linux" or evidence.namesake:
        return None
    crash, steps, script = evidence.crash, _steps(evidence), named or _script(evidence)
    watch = shlex.join(["envdoctor", "run", "--", "python", script or "YOUR_SCRIPT.py"])
    blames_a_package = diagnosis.description.advice and any(calls_in_packages(evidence))
    is_the_programs = mechanism is python_error.MECHANISM and not blames_a_package
    if is_the_programs or (crash and crash.signal == "SIGKILL"):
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
    in_packages = (frame for frame in _frames(evidence) if evidence.files.package_of(frame.file))
    is_import_error = any(raised.type == "ImportError" for raised in evidence.raised)
    return is_import_error or any(frame.function == "<module>" for frame in in_packages)


def _frames(evidence: Evidence) -> list[Frame]:
    behind = (frame for raised in evidence.raised for frame in raised.frames)
    return [*evidence.python_frames, *behind]


def _steps(evidence: Evidence) -> list[str]:
    """Return the packages in the order of their mention, and last the one in which it failed."""
    importing = (frame for frame in _frames(evidence) if frame.function == "<module>")
    packages = filter(None, (evidence.files.package_of(frame.file) for frame in importing))
    last = [*packages, *evidence.packages][:1]
    suspects = (name for name in evidence.imports if name in evidence.packages)
    others = [name for name in suspects if not is_ordinary_bystander(name)]
    names = [*(name for name in others if name not in last), *last]
    return [name for name in names if name.isidentifier()][-MOST_STEPS:]


def _script(evidence: Evidence) -> str | None:
    """Return the name of the script that the log's stacks start from."""
    path = outermost_own_file(_frames(evidence), evidence.files) or ""
    folder, name = os.path.split(path)
    is_started_otherwise = name in _NO_SCRIPTS or folder.endswith("/bin")
    return name if name and not is_started_otherwise else None


def outermost_own_file(frames: Sequence[Frame], files: Files) -> str | None:
    """Return the outermost of the user's own files whose top-level code was running."""
    for frame in reversed(frames):
        is_own = not files.package_of(frame.file) and "/lib/python" not in frame.file
        if is_own and frame.function == "<module>" and frame.file.endswith(".py"):
            return frame.file
    return None
