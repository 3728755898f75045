"""A hypothesis and its evidence, as a finding of the report."""

import re
import zlib
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import Advice, Hypothesis
from envdoctor.environment.variables import scrub
from envdoctor.evidence.files import Files
from envdoctor.model.trial import Frame, Trial
from envdoctor.report.record import Finding, Library, Remedy, Severity
from envdoctor.workload.config import Ignore
from envdoctor.workload.lines import names_in

MOST_LIBRARIES = 10
OUTPUT_LINES = 30
LONGEST_ROW = 600
_SEVERITIES = ("error", "warning", "note")
_DRIVER_FRAMES = re.compile(
    r'(  File "<string>", line 1, in <module>\n(    .*\n)*)?(  File "<envdoctor>".*\n)+'
)


def finding_id(hypothesis: Hypothesis, lines: Sequence[str] = ()) -> str:
    """From who is involved, never from paths or versions, so that it is the same everywhere."""
    names = [name for name in hypothesis.parties if name] or [_line_name(line) for line in lines]
    words = sorted(
        {
            re.sub(r"[^a-z0-9]+", "-", name.lower().replace("++", "xx")).strip("-")[:40]
            for name in names
        }
    )
    return ":".join(filter(None, (hypothesis.mechanism, "+".join(words[:4]))))


def as_sentences(text: str) -> str:
    """A sentence may have come to start with "the system's", but a package keeps its own case."""
    return re.sub(r"(^|\. )(the|your) ", lambda m: f"{m[1]}{m[2].capitalize()} ", text)


def _line_name(line: str) -> str:
    imports = names_in(line).imports
    return imports[0].partition(".")[0] if imports else f"{zlib.crc32(ascii(line).encode()):08x}"


def finding_from(hypothesis: Hypothesis, case: Case, severity: Severity, title: str) -> Finding:
    trial, files = case.trial, case.files

    def safe(text: str) -> str:
        return scrub(text, case.environment)

    owner = files.installed.named(hypothesis.blame or "") if files.installed else None
    cause = hypothesis.cause if severity == "error" else hypothesis.risk or hypothesis.cause
    rows = safe(_DRIVER_FRAMES.sub("", trial.output)).rstrip().splitlines()[-OUTPUT_LINES:]
    paths = list(dict.fromkeys(hypothesis.libraries))[:MOST_LIBRARIES]
    python_frames = (
        case.crash.python if case.crash else trial.exception.frames if trial.exception else ()
    )
    return Finding(
        id=finding_id(hypothesis, trial.lines),
        severity=severity,
        mechanism=hypothesis.mechanism,
        confidence="suspected",
        steps=trial.lines,
        cause=safe(as_sentences(cause)),
        libraries=tuple(_loaded(path, case) for path in paths),
        symbols=tuple(dict.fromkeys(hypothesis.symbols)),
        reproducer=None,
        remedies=tuple(
            Remedy(summary=lead.summary, verified=False, command=None)
            for lead in hypothesis.leads
            if isinstance(lead, Advice)
        ),
        title=safe(title),
        outcome=None if trial.passed else trial.outcome,
        exception=safe(str(trial.exception))[:LONGEST_ROW] if trial.exception else None,
        signal=trial.signal,
        out_of_memory=trial.out_of_memory,
        chain=tuple(tuple(map(safe, branch)) for branch in hypothesis.chain),
        native_stack=tuple(dict.fromkeys(_native_row(frame, files) for frame in case.frames))[:30],
        python_stack=tuple(
            f"{f.function} at {f.file}:{f.line}" for f in python_frames if f.file != "<string>"
        )[:20],
        output="" if trial.passed else "\n".join(row[:LONGEST_ROW] for row in rows),
        report_to=hypothesis.blame,
        tracker=owner.tracker if owner else None,
        lasting_fix=hypothesis.lasting_fix,
    )


def describe_library(path: str, files: Files) -> Library:
    owner = files.installed.owner(path) if files.installed else None
    record = Library(
        path=path,
        distribution=owner.name if owner else None if files.installed else files.party(path),
        version=owner.version if owner else None,
    )
    if not (elf := files.library(path)):
        return record
    return replace(
        record,
        soname=elf.soname,
        build_id=elf.build_id,
        compiler=elf.compilers[-1].rstrip() if elf.compilers else None,
        versions_needed=elf.versions_needed,
        versions_provided=elf.versions_provided,
    )


def _loaded(path: str, case: Case) -> Library:
    load = case.load_of(path)
    record = describe_library(path, case.files)
    return replace(record, loaded_by=load.requester, found_by=load.rule) if load else record


def _native_row(frame: Frame, files: Files) -> str:
    function = frame.function[:300] if frame.function.strip("?") else "(no symbol)"
    return f"{function} in {files.describe(frame.file)}" if "/" in frame.file else function


def symptom(trial: Trial) -> tuple[str, str]:
    """A verb for what the failing line did, and a detail."""
    if trial.out_of_memory:
        return "is killed", "out of memory"
    if trial.exception:
        return "fails", trial.exception.type + (f", then {trial.signal}" if trial.signal else "")
    if trial.outcome == "signal":
        return "is killed" if trial.signal in (
            "SIGKILL",
            "SIGTERM",
        ) else "crashes", trial.signal or ""
    if trial.outcome == "hang":
        return "hangs", ""
    return "ends the process", f"status {trial.status}"


def ranked(findings: Iterable[Finding], ignores: Sequence[Ignore]) -> tuple[Finding, ...]:
    """Most severe first, conflicts before what fails alone, and one finding an id."""
    reasons = {ignore.id.strip().lower(): ignore.reason for ignore in ignores}
    unique: dict[str, Finding] = {}
    for finding in sorted(
        findings,
        key=lambda f: (_SEVERITIES.index(f.severity), f.kind in ("alone", "only-after-another")),
    ):
        unique.setdefault(finding.id, replace(finding, ignored=reasons.get(finding.id)))
    return tuple(unique.values())
