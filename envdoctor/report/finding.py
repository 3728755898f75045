"""The one builder of findings. Nothing edits a finding afterwards."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from envdoctor.changes.summary import summary_of
from envdoctor.config import Ignore
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.elf.names import demangle, short_symbol
from envdoctor.english import as_sentences, listed, plural, upper_first
from envdoctor.environment.secrets import holds_secret, scrub
from envdoctor.evidence.endings import Ending
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files
from envdoctor.mechanisms import native_bug, python_error
from envdoctor.mechanisms.shared.ids import finding_id
from envdoctor.mechanisms.shared.phrases import loader_of
from envdoctor.model.candidate import Candidate
from envdoctor.model.change import Rebind
from envdoctor.model.hypothesis import CLASHING_LIBRARIES, Proof
from envdoctor.model.stack import Frame
from envdoctor.orders.search import Search
from envdoctor.replay.incident import Incident
from envdoctor.report.last_words import TRACEBACK_FRAMES
from envdoctor.report.libraries import describe_library
from envdoctor.report.record import Finding, Library, Severity, Site
from envdoctor.report.remedy import remedies_of, rule_of, tried_in_vain
from envdoctor.report.reproduction import Reproduction, remarks_on, reproduction_of
from envdoctor.report.stack import brief_stack, own_frame, own_line, place_of, with_library
from envdoctor.report.titles import title_of
from envdoctor.report.user_lines import inferred_sites, shown_path, watched_sites

MOST_LIBRARIES = 10
MOST_NATIVE_FRAMES = 30
MOST_PYTHON_FRAMES = 20
OUTPUT_LINES = 30
LONGEST_ROW = 600
LONGEST_FUNCTION = 300
MOST_PACKAGES = 8  # named in the description of a process
MOST_SENTENCES = 4  # in a cause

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


@dataclass(frozen=True)
class FindingBuilder:
    """It holds what all the findings of one report share."""

    ignores: Sequence[Ignore] = ()
    search: Search | None = None  # of the steps, or of a program's imports
    incident: Incident | None = None

    def build(
        self,
        diagnosis: Diagnosis,
        candidates: Sequence[Candidate] = (),
        *,
        severity: Severity = "error",
        title: str | None = None,
        seen: Ending | None = None,
        reproduction: Reproduction | None = None,
        remarks: Sequence[str] = (),
        output: str | None = None,
        next_command: str | None = None,
    ) -> Finding:
        """Return the finding.

        `seen` is how the user's own program ended, if this diagnosis explains that.
        """
        hypothesis, evidence, proof = diagnosis.hypothesis, diagnosis.evidence, diagnosis.proof
        run, files, description = evidence.run, evidence.files, diagnosis.description
        real = seen.evidence if seen and seen.evidence.python_frames else evidence
        variables = _variables_to_scrub(evidence) | (dict(seen.evidence.variables) if seen else {})
        reproduction = reproduction or reproduction_of(diagnosis)
        aliases, proven = _aliases(diagnosis), _proven_symbols(proof, evidence)
        libraries = _libraries(diagnosis)
        native_rows = dict.fromkeys(_native_row(frame, files) for frame in evidence.frames)
        python_frames = [frame for frame in real.python_frames if frame.file != "<string>"]
        if output is None or diagnosis.script_cases:
            output = "" if run.passed else run.output

        def safe(text: str) -> str:
            return scrub(text, variables)

        return Finding(
            id=diagnosis.id,
            aliases=aliases,
            ignored=reason_to_ignore((diagnosis.id, *aliases), self.ignores),
            severity=severity,
            mechanism=hypothesis.mechanism.name,
            confidence="confirmed" if proof else "suspected",
            evident=diagnosis.is_evident,
            title=safe(title or title_of(diagnosis, reproduction, seen)),
            cause=safe(_with_hidden_package(as_sentences(description.cause), diagnosis)),
            chain=tuple(tuple(map(safe, branch)) for branch in description.chain),
            libraries=libraries,
            symbols=tuple(dict.fromkeys((*proven, *hypothesis.symbols, *_also_moved(diagnosis)))),
            proven_symbols=proven,
            experiment=_experiment(proof, proven, files),
            **reproduction._asdict(),
            rule=rule_of(candidates),
            remedies=remedies_of(candidates, diagnosis, self.search),
            tried=tuple(tried_in_vain(candidates, diagnosis)),
            remarks=(*remarks, *remarks_on(diagnosis, candidates)),
            next_command=next_command,
            outcome=None if run.passed else run.outcome,
            exception=safe(str(run.exception))[:LONGEST_ROW] if run.exception else None,
            signal=run.signal,
            out_of_memory=run.out_of_memory,
            output=_last_output(output, variables),
            process=_describe_process(seen) if seen else None,
            native_stack=tuple(native_rows)[:MOST_NATIVE_FRAMES],
            python_stack=tuple(map(_python_row, python_frames[:MOST_PYTHON_FRAMES])),
            brief_stack=brief_stack(real),
            sites=self._sites(diagnosis, reproduction, libraries),
            report_to=hypothesis.blame,
            tracker=_tracker(hypothesis.blame, files),
            lasting_fix=description.lasting_fix,
        )

    def _sites(
        self, diagnosis: Diagnosis, reproduction: Reproduction, libraries: Sequence[Library]
    ) -> tuple[Site, ...]:
        if self.incident and diagnosis.hypothesis.mechanism is not python_error.MECHANISM:
            sites = watched_sites(reproduction.steps, libraries, self.incident)
            frame = own_frame(self.incident.ending.evidence)
            if diagnosis.hypothesis.mechanism is native_bug.MECHANISM and frame:
                culprit = diagnosis.hypothesis.involved[0]
                return (Site(file=shown_path(frame.file), line=frame.line, module=culprit),)
            return sites
        return (
            inferred_sites(reproduction.steps, self.search.target.selection) if self.search else ()
        )


def reason_to_ignore(ids: Sequence[str], ignores: Sequence[Ignore]) -> str | None:
    reasons = {ignore.key: ignore.reason for ignore in ignores}
    return next((reasons[name] for name in ids if name in reasons), None)


def in_report_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return one for each id: most severe first, and conflicts before what fails alone."""

    def precedence(finding: Finding) -> tuple[int, bool]:
        return _SEVERITIES.index(finding.severity), finding.kind in ("alone", "only-after-another")

    unique: dict[str, Finding] = {}
    for finding in sorted(findings, key=precedence):
        unique.setdefault(finding.id, finding)
    return tuple(unique.values())


def _aliases(diagnosis: Diagnosis) -> tuple[str, ...]:
    """Return the ids of its other failures, and those that it had before any experiment."""
    ids = set()
    for part in (diagnosis, *diagnosis.others):
        ids.add(part.id)
        if part.proof and part.first_guess:
            ids.add(finding_id(part.first_guess, part.lines))
    return tuple(sorted(ids - {diagnosis.id}))


def _also_moved(diagnosis: Diagnosis) -> Iterator[str]:
    """Yield other symbols that moved between the same libraries, which should be hidden too."""
    for suspect in diagnosis.evidence.suspects if diagnosis.case else ():
        if suspect.group.difference == diagnosis.hypothesis.difference:
            yield from suspect.symbols


def _with_hidden_package(cause: str, diagnosis: Diagnosis) -> str:
    """Add a sentence if a library belongs to a package that only another package imports."""
    evidence, hypothesis = diagnosis.evidence, diagnosis.hypothesis
    is_a_clash = diagnosis.script_cases and not evidence.alone and hypothesis.mechanism.is_native
    if not is_a_clash or len(cause.split(". ")) >= MOST_SENTENCES:
        return cause
    path = next(filter(evidence.is_hidden, hypothesis.libraries[:CLASHING_LIBRARIES]), None)
    if not path or path not in evidence.libraries:
        return cause
    package, loader = evidence.files.who(path), loader_of(evidence, path)
    return f"{cause} You never imported {package} yourself: {loader} brings it in."


def _libraries(diagnosis: Diagnosis) -> tuple[Library, ...]:
    """Return those that are involved, and for a failure that was seen once, those on its stack."""
    evidence, paths = diagnosis.evidence, list(diagnosis.hypothesis.libraries)
    if not diagnosis.script_cases:
        paths += [frame.file for frame in evidence.frames if ".so" in frame.file]
    shown = list(dict.fromkeys(paths))[:MOST_LIBRARIES]
    return tuple(describe_library(path, evidence.files, evidence.load_of(path)) for path in shown)


def _describe_process(ending: Ending) -> str | None:
    evidence, crash = ending.evidence, ending.evidence.crash
    in_test = f"It came in the test {ending.test}." if ending.test else None
    if not crash or not crash.pid:
        return in_test
    if not crash.signal:
        waiting = (
            f"Process {waiter.pid} waits{place_of(waiter, evidence.files)}."
            for waiter in evidence.run.crashes
        )
        return " ".join(filter(None, (*waiting, in_test)))
    role = "Child process" if crash.child else "Process"
    text = f"{role} {crash.pid} ({os.path.basename(crash.program)}) died of {crash.signal}"
    if crash.thread:
        text += f" in its {crash.thread}"
    if line := own_line(evidence):
        text += f", at {line}"
    if crash.libraries:
        text += f", with {len(crash.libraries)} libraries loaded"
    if packages := list(
        dict.fromkeys(filter(None, map(evidence.files.package_of, crash.libraries)))
    ):
        text += f", among them those of {', '.join(packages[:MOST_PACKAGES])}"
    if ending.alike:
        text += f". {plural(ending.alike, 'other worker')} died there too"
    return " ".join(filter(None, (f"{text}.", in_test)))


def _variables_to_scrub(evidence: Evidence) -> dict[str, str]:
    """Return the variables, with any key that a package has added, as python-dotenv does."""
    runs = (evidence.run, *evidence.twins.values())
    changes = (
        item for run in runs for effects in run.effects for item in effects.variables.items()
    )
    added = {name: value for name, value in changes if value and holds_secret(name, value)}
    return {**evidence.variables, **added}


def _last_output(output: str, variables: Mapping[str, str]) -> str:
    """Return its end. The frames of a traceback go first, as they would crowd out last words."""
    output = _GLIBC_DUMP.sub("", _DRIVER_FRAMES.sub("", output))
    if output.count("\n") > OUTPUT_LINES:
        output = TRACEBACK_FRAMES.sub("", output)
    rows = scrub(output, variables).rstrip().splitlines()[-OUTPUT_LINES:]
    return "\n".join(row[:LONGEST_ROW] for row in rows)


def _proven_symbols(proof: Proof | None, evidence: Evidence) -> tuple[str, ...]:
    if not proof or not proof.symbols:
        return ()
    moves = (move for group in evidence.moves for move in group.only(proof.symbols).moves)
    shown = {move.name: move.display_name for move in moves}
    return tuple(dict.fromkeys(shown.get(name, demangle(name)) for name in proof.symbols))


def _experiment(proof: Proof | None, proven: Sequence[str], files: Files) -> str | None:
    if not proof or not proof.changes:
        return None
    treatment = upper_first(summary_of(proof.changes, files))
    rebinds = [change for change in proof.changes if isinstance(change, Rebind)]
    patches = [patch for rebind in rebinds for patch in rebind.patches]
    if not patches:
        return f"{treatment}, and it passes; with that change aimed at nothing, it still fails"
    count = len({name for patch in patches for name in (*patch.hidden, *patch.renamed)})
    symbols = listed([f"`{short_symbol(symbol)}`" for symbol in proven]) or plural(count, "symbol")
    return f"{treatment} to stop sharing {symbols}, and it passes; with an exact copy, it fails"


def _tracker(blame: str | None, files: Files) -> str | None:
    if blame and files.installed and (owner := files.installed.named(blame)):
        return owner.tracker
    return None


def _native_row(frame: Frame, files: Files) -> str:
    function = frame.function[:LONGEST_FUNCTION]
    if not function.strip("?"):
        function = "(no symbol)"
    row = with_library(function, frame, files)
    return f"{row} ({frame.source})" if frame.source else row


def _python_row(frame: Frame) -> str:
    return f"{frame.function} at {frame.file}:{frame.line}"
