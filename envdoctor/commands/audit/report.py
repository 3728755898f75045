"""The report on what `audit` found in the files."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envdoctor.commands.audit.checks import Audit
from envdoctor.commands.audit.flaw import Flaw
from envdoctor.commands.audit.package import Package
from envdoctor.config import Config
from envdoctor.elf.names import demangle
from envdoctor.english import listed, plural
from envdoctor.mechanisms.shared.ids import flaw_id
from envdoctor.report.common import new_report, verdict_of
from envdoctor.report.finding import MOST_LIBRARIES, in_report_order, reason_to_ignore
from envdoctor.report.libraries import with_header
from envdoctor.report.record import Finding, Library, Report, Verdict
from envdoctor.report.remedy import as_remedy

MOST_SYMBOLS = 30


def audit_report(audits: Sequence[Audit], config: Config, is_stopped: bool) -> Report:
    """Return the report, with one finding for a flaw that several wheels of a project share."""
    findings = in_report_order(
        _finding(flaw, audit.package, audits, config) for audit in audits for flaw in audit.flaws
    )
    notices = tuple(_unread(audits))
    verdict: Verdict = verdict_of(findings)
    summary = _summary(findings, audits)
    if is_stopped:
        notices += ("It was interrupted, so some packages may be missing.",)
    if notices and verdict == "clean":
        verdict, summary = "inconclusive", "some native code was not read."
    return replace(new_report("audit", verdict, summary), findings=findings, notices=notices)


def _finding(flaw: Flaw, package: Package, audits: Sequence[Audit], config: Config) -> Finding:
    id = _id(flaw, package)
    return Finding(
        id=id,
        ignored=reason_to_ignore([id], config.ignore),
        severity="error" if flaw.is_error else "warning",
        mechanism=flaw.mechanism.name,
        confidence="suspected",
        title=flaw.title,
        steps=(),
        cause=flaw.cause,
        libraries=tuple(_library(file, package) for file in flaw.files[:MOST_LIBRARIES]),
        symbols=tuple(dict.fromkeys(map(demangle, flaw.symbols[:MOST_SYMBOLS]))),
        victims=flaw.victims,
        reproducer=None,
        remedies=tuple(map(as_remedy, flaw.advice)),
        remarks=tuple(_which_wheels(id, package, audits)),
    )


def _id(flaw: Flaw, package: Package) -> str:
    return flaw_id(flaw.mechanism, package.name, flaw.variant)


def _which_wheels(id: str, package: Package, audits: Sequence[Audit]) -> Iterator[str]:
    builds = [audit for audit in audits if audit.package.name == package.name]
    having = [audit for audit in builds if any(_id(flaw, package) == id for flaw in audit.flaws)]
    if len(having) < len(builds):
        names = [audit.package.wheel or "the installed one" for audit in having]
        yield f"It is only in {listed(names)}."


def _library(file: str, package: Package) -> Library:
    owner = package.distribution
    record = Library(path=file, distribution=owner.name, version=owner.version)
    if not package.wheel:
        record = replace(record, path=owner.path(file))
    return with_header(record, package.libraries.get(file))


def _unread(audits: Sequence[Audit]) -> Iterator[str]:
    for audit in audits:
        package = audit.package
        if files := package.unread:
            yield (
                f"In {package.wheel or package.name}, these are damaged, or are not libraries for "
                f"Linux: {listed(files)}."
            )


def _summary(findings: Sequence[Finding], audits: Sequence[Audit]) -> str:
    owners = (audit.package.distribution for audit in audits)
    subject = listed(list(dict.fromkeys(f"{owner.name} {owner.version}" for owner in owners)))
    read = plural(sum(len(audit.package.libraries) for audit in audits), "shared object")
    severities = [finding.severity for finding in findings]
    counts = [
        plural(severities.count(severity), severity) for severity in dict.fromkeys(severities)
    ]
    if severities and "error" not in severities:  # the headline counts the warnings
        counts = ["no error"]
    return f"{listed(counts) or 'no fault'} in {subject}, judging by {read}; nothing was run."
