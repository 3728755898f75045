"""The one builder of findings: a hypothesis, its evidence and its proof, put into words."""

import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from envdoctor.elf import records
from envdoctor.elf.names import brief, demangle
from envdoctor.english import as_sentences, listed, plural, upper_first
from envdoctor.environment.secrets import holds_secret, scrub
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files
from envdoctor.fixes.words import word
from envdoctor.mechanisms.ids import finding_id
from envdoctor.mechanisms.known_failure import advice_for
from envdoctor.model.change import Rebind
from envdoctor.model.hypothesis import Advice, Hypothesis, Proof
from envdoctor.model.stack import Frame
from envdoctor.report.record import Finding, Library, Remedy, Severity
from envdoctor.report.stack import brief_stack, with_library
from envdoctor.workload.config import Ignore

MOST_LIBRARIES = 10
MOST_NATIVE_FRAMES = 30
MOST_PYTHON_FRAMES = 20
OUTPUT_LINES = 30
LONGEST_ROW = 600
LONGEST_FUNCTION = 300

KINDS_THAT_FAIL_ALONE = ("alone", "only-after-another")

_UNTESTED = Proof()
_SEVERITIES = ("error", "warning", "note")
_DRIVER_FRAMES = re.compile(
    r'(  File "<string>", line 1, in <module>\n(    .*\n)*)?(  File "<envdoctor>".*\n)+'
)
# Before 2.26, glibc follows an error of the heap with a backtrace and the whole memory map.
_GLIBC_DUMP = re.compile(
    r"""^(?:=======\ (?:Backtrace|Memory\ map):\ =+
    | \S*\[0x[0-9a-f]+\]
    | [0-9a-f]+-[0-9a-f]+\ [r-][w-][x-][ps]\ .*
    )$\n?""",
    re.MULTILINE | re.VERBOSE,
)


def build_finding(
    hypothesis: Hypothesis,
    evidence: Evidence,
    severity: Severity,
    title: str | None = None,
    proof: Proof = _UNTESTED,
) -> Finding:
    """With no `title`, it takes the mechanism's own."""
    run, files = evidence.run, evidence.files
    description = hypothesis.facts.describe(proof)
    variables = _variables_to_scrub(evidence)

    def safe(text: str) -> str:
        return scrub(text, variables)

    proven = _proven_symbols(proof, evidence)
    paths = list(dict.fromkeys(hypothesis.libraries))[:MOST_LIBRARIES]
    native_rows = dict.fromkeys(_native_row(frame, files) for frame in evidence.frames)
    python_frames = [frame for frame in evidence.python_frames if frame.file != "<string>"]
    finding = Finding(
        id=finding_id(hypothesis, run.lines),
        severity=severity,
        mechanism=hypothesis.mechanism.name,
        confidence="confirmed" if proof.is_supported else "suspected",
        title=safe(title or description.headline or hypothesis.mechanism.name),
        steps=run.lines,
        cause=safe(as_sentences(description.cause)),
        chain=tuple(tuple(map(safe, branch)) for branch in description.chain),
        libraries=tuple(_loaded_library(path, evidence) for path in paths),
        symbols=tuple(dict.fromkeys((*proven, *hypothesis.symbols))),
        proven_symbols=proven,
        experiment=_experiment(proof, proven, files),
        reproducer=None,
        remedies=tuple(map(as_remedy, advice_for(hypothesis, evidence, proof))),
        native_stack=tuple(native_rows)[:MOST_NATIVE_FRAMES],
        python_stack=tuple(map(_python_row, python_frames[:MOST_PYTHON_FRAMES])),
        brief_stack=brief_stack(evidence),
        report_to=hypothesis.blame,
        tracker=_tracker(hypothesis.blame, files),
        lasting_fix=description.lasting_fix,
    )
    if run.passed:
        return finding
    return replace(
        finding,
        outcome=run.outcome,
        exception=safe(str(run.exception))[:LONGEST_ROW] if run.exception else None,
        signal=run.signal,
        out_of_memory=run.out_of_memory,
        output=last_output(run.output, variables),
    )


def _variables_to_scrub(evidence: Evidence) -> dict[str, str]:
    """A package may load a key from a file into the environment, as python-dotenv does."""
    runs = (evidence.run, *evidence.twins.values())
    changes = (item for run in runs for each in run.effects for item in each.variables.items())
    added = {name: value for name, value in changes if value and holds_secret(name, value)}
    return {**evidence.variables, **added}


def last_output(output: str, variables: Mapping[str, str]) -> str:
    output = _GLIBC_DUMP.sub("", _DRIVER_FRAMES.sub("", output))
    rows = scrub(output, variables).rstrip().splitlines()[-OUTPUT_LINES:]
    return "\n".join(row[:LONGEST_ROW] for row in rows)


def as_remedy(advice: Advice) -> Remedy:
    summary = upper_first(advice.summary)
    return Remedy(
        summary=summary, verified=False, command=None, shell=advice.shell, python=advice.python
    )


def describe_library(path: str, files: Files) -> Library:
    record = Library(path=path, distribution=None)
    if not files.installed:
        record = replace(record, distribution=files.party(path))
    elif owner := files.installed.owner(path):
        record = replace(record, distribution=owner.name, version=owner.version)
    return with_header(record, files.library(path))


def with_header(record: Library, elf: records.Library | None) -> Library:
    if not elf:
        return record
    return replace(
        record,
        soname=elf.soname,
        build_id=elf.build_id,
        compiler=elf.compilers[-1].rstrip() if elf.compilers else None,
        versions_needed=elf.versions_needed,
        versions_provided=elf.versions_provided,
    )


def in_report_order(findings: Iterable[Finding], ignores: Sequence[Ignore]) -> tuple[Finding, ...]:
    """Most severe first, conflicts before what fails alone, and one finding for each id."""

    def precedence(finding: Finding) -> tuple[int, bool]:
        return _SEVERITIES.index(finding.severity), finding.kind in KINDS_THAT_FAIL_ALONE

    reasons = {ignore.key: ignore.reason for ignore in ignores}
    unique: dict[str, Finding] = {}
    for finding in sorted(findings, key=precedence):
        ids = (finding.id, *finding.aliases)
        reason = next((reasons[each] for each in ids if each in reasons), None)
        unique.setdefault(finding.id, replace(finding, ignored=reason))
    return tuple(unique.values())


def unmatched_ignores(findings: Iterable[Finding], ignores: Sequence[Ignore]) -> list[str]:
    ids = {name for finding in findings for name in (finding.id, *finding.aliases)}
    return [ignore.id.strip() for ignore in ignores if ignore.key not in ids]


def _proven_symbols(proof: Proof, evidence: Evidence) -> tuple[str, ...]:
    if not proof.symbols:
        return ()
    moves = (move for group in evidence.moves for move in group.only(proof.symbols).moves)
    shown = {move.name: move.display_name for move in moves}
    return tuple(dict.fromkeys(shown.get(name, demangle(name)) for name in proof.symbols))


def _experiment(proof: Proof, proven: Sequence[str], files: Files) -> str | None:
    if not proof.changes:
        return None
    treatment = upper_first("; ".join(word(change, files).summary for change in proof.changes))
    rebinds = [change for change in proof.changes if isinstance(change, Rebind)]
    patches = [patch for rebind in rebinds for patch in rebind.patches]
    if not patches:
        return f"{treatment}, and it passes; with that change aimed at nothing, it still fails"
    count = len({name for patch in patches for name in (*patch.hidden, *patch.renamed)})
    symbols = listed([f"`{brief(symbol)}`" for symbol in proven]) or plural(count, "symbol")
    return f"{treatment} to stop sharing {symbols}, and it passes; with an exact copy, it fails"


def _tracker(blame: str | None, files: Files) -> str | None:
    if blame and files.installed and (owner := files.installed.named(blame)):
        return owner.tracker
    return None


def _loaded_library(path: str, evidence: Evidence) -> Library:
    record = describe_library(path, evidence.files)
    if load := evidence.load_of(path):
        return replace(record, loaded_by=load.requester, found_by=load.rule)
    return record


def _native_row(frame: Frame, files: Files) -> str:
    function = frame.function[:LONGEST_FUNCTION]
    if not function.strip("?"):
        function = "(no symbol)"
    return with_library(function, frame, files)


def _python_row(frame: Frame) -> str:
    return f"{frame.function} at {frame.file}:{frame.line}"
