"""One report on all that some logs and core files show."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from envdoctor.commands.explain.accounts import Account, joined
from envdoctor.commands.explain.of_core import core_finding, where_it_was
from envdoctor.commands.explain.of_log import log_findings
from envdoctor.config import Config
from envdoctor.english import listed
from envdoctor.evidence.core.reading import CoreEvidence
from envdoctor.evidence.log.context import script_in
from envdoctor.mechanisms import python_error, unknown
from envdoctor.report.common import new_report, verdict_of
from envdoctor.report.finding import FindingBuilder, in_report_order
from envdoctor.report.record import Finding, Report
from envdoctor.report.titles import as_one_clause

MOST_VARIANTS = 3  # that are named, of the failures that share an id
_NOT_RECOGNISED = "the cause is unknown: this text holds no traceback, crash or loader error."
_NO_CRASH = "the cause is unknown: the core was taken of a process that had not crashed."
_WHAT_NEXT = "To get one, run the program as `envdoctor run -- python YOUR_SCRIPT.py`."
_VAGUE = (unknown.MECHANISM.name, python_error.MECHANISM.name)


class _Found(NamedTuple):
    finding: Finding
    account: Account


def report_on(accounts: Sequence[Account], config: Config) -> Report:
    has_several = len(accounts) > 1
    notices = tuple(dict.fromkeys(_notices(accounts)))
    has_core = any(isinstance(account.evidence, CoreEvidence) for account in accounts)
    by_id: dict[str, list[_Found]] = {}
    for found in _findings(accounts, FindingBuilder(config.ignore)):
        by_id.setdefault(found.finding.id, []).append(found)
    if not by_id:
        report = new_report("explain", "inconclusive", _NO_CRASH if has_core else _NOT_RECOGNISED)
        return replace(report, notices=notices or (_WHAT_NEXT,))

    groups = sorted(by_id.values(), key=_precedence)
    merged = [_merged(alike) if has_several else alike[0].finding for alike in groups]
    first, *_ = findings = in_report_order(merged)
    source = "these files" if has_several else "the core" if has_core else "the log"
    summary = f"{as_one_clause(first.title)}; suspected from {source} alone."
    report = new_report("explain", verdict_of(findings), summary)
    return replace(report, findings=findings, notices=notices)


def _findings(accounts: Sequence[Account], builder: FindingBuilder) -> Iterator[_Found]:
    scripts = (script_in(account.evidence.run.output.splitlines()) for account in accounts)
    script = next(filter(None, scripts), None)
    for account in joined(accounts):
        evidence = account.evidence
        if not isinstance(evidence, CoreEvidence):
            yield from (_Found(found, account) for found in log_findings(evidence, builder, script))
        elif not evidence.run.passed:
            yield _Found(core_finding(evidence, account.names[0], builder, script), account)


def _precedence(alike: Sequence[_Found]) -> tuple[bool, bool, int]:
    """Put crashes and rare errors first: once one rank has failed, all others report its loss."""
    finding, files = alike[0].finding, sum(len(found.account.names) for found in alike)
    return finding.mechanism in _VAGUE, not finding.signal, files


def _merged(alike: Sequence[_Found]) -> Finding:
    """Return one finding for those with one id, which says in what files each was seen."""
    errors = [found for found in alike if found.finding.severity == "error"] or alike
    variants: dict[tuple[str, ...], tuple[Finding, list[str]]] = {}
    for finding, account in errors:
        key = (finding.cause, *finding.python_stack[:1])
        variants.setdefault(key, (finding, []))[1].extend(account.names)
    (first, names), *others = sorted(
        variants.values(), key=lambda variant: (not variant[0].signal, len(variant[1]))
    )
    remarks = [f"Seen in {listed(names)}."]
    for other, names in others[:MOST_VARIANTS]:
        place = "".join(f", in {frame}" for frame in other.python_stack[:1])
        remarks.append(f"Also, in {listed(names)}: {other.exception or other.title}{place}.")
    if rest := [name for _, names in others[MOST_VARIANTS:] for name in names]:
        remarks.append(f"There are more such failures in {listed(rest)}.")
    return replace(first, remarks=(*remarks, *first.remarks))


def _notices(accounts: Sequence[Account]) -> Iterator[str]:
    for account in accounts:
        evidence = account.evidence
        if isinstance(evidence, CoreEvidence):
            yield from evidence.gaps
            if evidence.run.passed and (line := where_it_was(evidence)):
                yield f"When {account.names[0]} was taken, the main thread was at {line}."
        elif evidence.system != "Linux":
            yield (
                f"This log is from {evidence.system}. envdoctor can read it, but it runs "
                "experiments only on Linux, and knows fewer failures of other systems."
            )
