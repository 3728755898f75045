"""`envdoctor explain`."""

import json
import re
import shlex
from dataclasses import replace as replace_field
from typing import BinaryIO

from msgspec.structs import replace

from envdoctor.environment.variables import probe_environment
from envdoctor.errors import UsageError
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files
from envdoctor.evidence.log.clean import clean
from envdoctor.evidence.log.crashes import read_crash
from envdoctor.evidence.log.tracebacks import read_tracebacks
from envdoctor.mechanisms.ranking import best_guess
from envdoctor.model.trial import Run
from envdoctor.report.findings import in_report_order
from envdoctor.report.observed import observed_findings
from envdoctor.report.outline import new_report, verdict_of
from envdoctor.report.record import Report, from_json
from envdoctor.workload.config import Config

MOST_BYTES = 10 * 1000**2
MOST_PACKAGES = 4
NOT_RECOGNISED = "found no traceback, crash report or loader error in this text."
_MADE_ENVIRONMENT = re.compile(r"Making new env: ([\w/.-]{1,80}-v\d+)")


def explain(file: BinaryIO, config: Config) -> Report:
    try:
        data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the log: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise UsageError(
            f"the log is over the limit of {MOST_BYTES // 1000**2} MB; give its end, as `tail -c "
            "1M` does"
        )
    if data[:4096].count(0) * 4 > len(data[:4096]):
        raise UsageError("this is not UTF-8 text; if it is UTF-16, save it as UTF-8")
    text = data.decode("utf-8-sig", errors="replace")
    return _saved_report(text) or explain_text(text, config)


def explain_text(text: str, config: Config) -> Report:
    evidence = evidence_in(text)
    command = _confirming_command(evidence)
    found = [replace(f, next_command=command, output="") for f in observed_findings(evidence)]
    if not (findings := in_report_order(found, config.ignore)):
        return new_report("explain", "inconclusive", NOT_RECOGNISED)
    summary = f"{findings[0].title}; suspected from the log alone."
    return replace(new_report("explain", verdict_of(findings), summary), findings=findings)


def evidence_in(text: str) -> Evidence:
    rows = clean(text)
    crash, tracebacks = read_crash(rows), read_tracebacks(rows)
    run = Run((), "exit", output="\n".join(rows))
    if crash:
        run = replace_field(run, signal=crash.signal)
    # Where the process died of a signal, an exception further up was one that it survived.
    if crash and not (crash.child and tracebacks.fatal):
        run = replace_field(run, outcome="signal")
    elif tracebacks.fatal:
        run = replace_field(run, outcome="exception", exception=tracebacks.fatal)
    evidence = Evidence(
        run,
        Files(),
        variables=probe_environment(),
        crash=crash,
        alone=True,
        at_shutdown=tuple(tracebacks.ignored),
        kept_working=tracebacks.kept_working,
    )
    if run.outcome == "exit" and not best_guess(evidence).mechanism.is_native:
        return replace_field(evidence, run=replace_field(run, outcome="ok"))
    return evidence


def _saved_report(text: str) -> Report | None:
    """A log may hold JSON of its own, but not with a report's two first fields."""
    start = re.search(r"(?m)^[ \t]{0,8}\{", text)
    fields = (re.search(pattern, text) for pattern in (r'"schema" ?: ?\d', r'"verdict" ?: ?"'))
    if not start or not all(fields):
        return None
    try:
        return from_json(json.JSONDecoder(strict=False).raw_decode(text, start.end() - 1)[0])
    except (ValueError, RecursionError) as error:
        raise UsageError(f"this is not a whole envdoctor report: {error}") from None


def _confirming_command(evidence: Evidence) -> str:
    crash = evidence.crash
    raised = [
        link
        for outer in (evidence.run.exception, *evidence.at_shutdown)
        if outer
        for link in outer.chain()
    ]
    frames = [
        *evidence.frames,
        *(crash.python if crash else ()),
        *(f for r in raised[::-1] for f in r.frames),
    ]
    paths = [frame.file for frame in frames] + list(evidence.libraries)
    paths += [evidence.unresolved.user, evidence.unresolved.provider] if evidence.unresolved else []
    steps = [
        name
        for name in dict.fromkeys(map(evidence.files.party, paths))
        if name and name.isidentifier()
    ]
    if made := _MADE_ENVIRONMENT.search(evidence.text):
        steps.append(f'import gym; gym.make("{made[1]}")')
    if (
        crash
        and crash.child
        and (program := crash.program.rpartition("/")[2]).isidentifier()
        and program != "python"
    ):
        return f"envdoctor scan {program}"
    # With one package there is no order to try; a bare scan finds its opponent.
    return shlex.join(["envdoctor", "scan", *(steps[:MOST_PACKAGES] if len(steps) > 1 else ())])
