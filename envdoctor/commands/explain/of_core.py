"""The finding in a core file, with the command that would confirm what it suspects."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.commands.explain.of_log import MOST_STEPS, outermost_own_file
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.environment.installed import Installed
from envdoctor.evidence.core.reading import CoreEvidence
from envdoctor.evidence.endings import Ending, Part
from envdoctor.mechanisms.ranking import likeliest, rank
from envdoctor.model.candidate import Candidate
from envdoctor.model.hypothesis import Advice, Concern, Hypothesis
from envdoctor.remedies.propose import untested_candidates
from envdoctor.report.finding import FindingBuilder
from envdoctor.report.record import Finding
from envdoctor.report.stack import own_line
from envdoctor.report.user_lines import shown_path

MOST_PAIRS = 2


def core_finding(
    evidence: CoreEvidence, name: str, builder: FindingBuilder, script: str | None
) -> Finding:
    """Return the finding in the core of this name. `script` is the one that a log starts."""
    diagnosis = Diagnosis(evidence, _hypothesis(evidence))
    candidates = untested_candidates(diagnosis)
    crash, program = evidence.crash, _program(evidence, script)
    if crash and not evidence.is_python:
        confirm = shlex.join(["gdb", "-batch", "-ex", "bt", crash.program, name])
    else:
        confirm = _scan(diagnosis) or shlex.join(["envdoctor", "run", "--", *program])
        summary = "Let envdoctor search for a fix on a short run, with your program's arguments"
        search = shlex.join(["envdoctor", "fix", "--", *program])
        candidates.append(Candidate(advice=Advice(summary, (search,))))
    return builder.build(
        diagnosis,
        candidates,
        seen=Ending(Part.PROGRAM, evidence),
        remarks=tuple(_remarks(evidence)),
        output="",
        next_command=confirm,
    )


def where_it_was(evidence: CoreEvidence) -> str | None:
    """Return the main thread's innermost line of the user's own code."""
    crash = evidence.crash and replace(evidence.crash, python=evidence.main_thread)
    return own_line(replace(evidence, crash=crash))


def _hypothesis(evidence: CoreEvidence) -> Hypothesis:
    """Return the likeliest cause, with both sides of any clash among its first libraries."""
    hypothesis = likeliest(evidence, list(filter(_may_be_named, rank(evidence))))
    if hypothesis.mechanism.is_clash:
        return hypothesis
    pairs = [(shadow.winner, shadow.displaced) for shadow in evidence.shadows]
    pairs += [(suspect.group.referrer, suspect.group.new) for suspect in evidence.suspects]
    sides = [path for pair in (*pairs[:1], *evidence.namesakes[:1]) for path in pair]
    symbols = evidence.suspects[0].symbols if evidence.suspects else ()
    return replace(
        hypothesis,
        libraries=(*hypothesis.libraries[:1], *sides, *hypothesis.libraries),
        symbols=(*hypothesis.symbols, *symbols),
    )


def _may_be_named(guess: Hypothesis) -> bool:
    """Return whether it is no clash, or one of a kind that healthy processes do not have."""
    return not guess.difference or guess.concern is Concern.HARMFUL


def _remarks(evidence: CoreEvidence) -> Iterator[str]:
    if not evidence.python_frames and (line := where_it_was(evidence)):
        yield f"That thread ran no Python code. The main thread was at {line}."
    for running, other in evidence.namesakes[:MOST_PAIRS]:
        copies = " and ".join(map(evidence.files.describe, (running, other)))
        yield f"Two copies of one library were loaded, which may be innocent: {copies}."


def _scan(diagnosis: Diagnosis) -> str | None:
    """Return a scan if the crash came in an import, since that needs no run of the job."""
    evidence = diagnosis.evidence
    installed, frame = evidence.files.installed, evidence.package_frame
    if not installed or not frame or frame.function != "<module>":
        return None
    last = _module(frame.file, installed)  # it was being imported, so the others came before
    others = (_module(path, installed) for path in diagnosis.hypothesis.libraries[:MOST_STEPS])
    ordered = dict.fromkeys((*(module for module in others if module != last), last))
    modules = list(filter(None, ordered))[-MOST_STEPS:]
    # A clash takes two packages. If only one is known, a scan of everything may find the other.
    steps = modules if len(modules) > 1 else []
    return shlex.join(["envdoctor", "scan", "--python", shown_path(installed.python.path), *steps])


def _module(path: str, installed: Installed) -> str | None:
    """Return the package in whose folder a file lies, else its distribution's shortest one."""
    owner = installed.owner(path)
    packages = owner.packages if owner else []
    holders = (name for name in packages if f"/{name.replace('.', '/')}/" in path)
    return next(holders, None) or min(packages, key=len, default=None)


def _program(evidence: CoreEvidence, logged: str | None) -> tuple[str, str]:
    """Return the interpreter and the script. The core's command line may hold secrets."""
    files = evidence.files
    own = outermost_own_file(evidence.main_thread, files)
    script = shown_path(own) if own else logged or "YOUR_SCRIPT.py"
    return shown_path(files.installed.python.path) if files.installed else "python", script
