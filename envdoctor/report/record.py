"""The report that every command writes. Its JSON form is a contract: fields are only ever added.

A field that version 1 does not require has a default, so that any saved report still opens.
"""

import json
from typing import Any, Literal

import msgspec

from envdoctor.errors import UsageError

SCHEMA = 1
Verdict = Literal["clean", "conflict", "broken", "inconclusive"]
Severity = Literal["error", "warning", "note"]
Outcome = Literal["ok", "exception", "signal", "exit", "hang"]
Kind = Literal["alone", "after-another", "every-order", "only-after-another"]
Stage = Literal["step", "exercise", "exit"]
FailOn = Literal["error", "warning", "never"]


class Library(msgspec.Struct, frozen=True, kw_only=True):
    path: str
    distribution: str | None
    version: str | None = None
    soname: str | None = None
    build_id: str | None = None
    compiler: str | None = None
    versions_needed: dict[str, tuple[str, ...]] = {}
    versions_provided: tuple[str, ...] = ()
    loaded_by: str | None = None
    found_by: str | None = None


class Remedy(msgspec.Struct, frozen=True, kw_only=True):
    summary: str
    verified: bool
    command: str | None
    cost: str | None = None
    shell: tuple[str, ...] = ()
    python: tuple[str, ...] = ()
    caveat: str | None = None
    verified_on: Literal["steps", "command"] | None = None
    patch: str | None = None


class Site(msgspec.Struct, frozen=True, kw_only=True):
    file: str
    line: int
    module: str
    cell: int | None = None


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    severity: Severity
    mechanism: str
    confidence: Literal["confirmed", "suspected"]
    steps: tuple[str, ...]
    cause: str
    libraries: tuple[Library, ...]
    symbols: tuple[str, ...]
    reproducer: str | None
    remedies: tuple[Remedy, ...]
    title: str = ""
    kind: Kind | None = None
    stage: Stage | None = None
    outcome: Outcome | None = None
    exception: str | None = None
    signal: str | None = None
    out_of_memory: bool = False
    failed_runs: int | None = None
    runs: int | None = None
    rule: str | None = None
    also: tuple[tuple[str, ...], ...] = ()
    chain: tuple[tuple[str, ...], ...] = ()
    process: str | None = None
    native_stack: tuple[str, ...] = ()
    python_stack: tuple[str, ...] = ()
    output: str = ""
    experiment: str | None = None
    tried: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    next_command: str | None = None
    report_to: str | None = None
    tracker: str | None = None
    lasting_fix: str | None = None
    ignored: str | None = None
    proven_symbols: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    sites: tuple[Site, ...] = ()
    brief_stack: tuple[str, ...] = ()
    script: str | None = None
    victims: tuple[str, ...] = ()
    evident: bool = False


class Coverage(msgspec.Struct, frozen=True, kw_only=True):
    orders: int | None
    decided: int
    exhaustive: bool
    summary: str = ""
    firsts: int | None = None
    triples: int | None = None
    triples_possible: int | None = None
    pairs: int | None = None
    pairs_possible: int | None = None


class TrialRow(msgspec.Struct, frozen=True, kw_only=True):
    steps: tuple[str, ...]
    outcome: Outcome
    failed_at: int | None = None
    seconds: float | None = None


class OrderRow(msgspec.Struct, frozen=True, kw_only=True):
    steps: tuple[str, ...]
    passed: bool | None
    detail: str = ""


class Package(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    version: str
    installer: str
    is_local: bool = False


class Cuda(msgspec.Struct, frozen=True, kw_only=True):
    majors: tuple[str, ...]
    driver: str | None
    toolkit: str | None
    packages: dict[str, str]


class Environment(msgspec.Struct, frozen=True, kw_only=True):
    python: str
    python_version: str
    system: str
    libc: str
    variables: dict[str, str] = {}
    packages: tuple[Package, ...] = ()
    cuda: Cuda | None = None
    installed: tuple[Package, ...] = ()


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    kind: Literal["distribution", "library", "variable", "python", "system"]
    name: str
    good: str | None
    bad: str | None
    guilty: bool


class Report(msgspec.Struct, frozen=True, kw_only=True):
    schema: int
    verdict: Verdict
    steps: tuple[str, ...]
    coverage: Coverage
    trials: tuple[TrialRow, ...]
    safe_order: tuple[str, ...] | None
    findings: tuple[Finding, ...]
    command: str = "scan"
    version: str = ""
    summary: str = ""
    exercises: tuple[str, ...] = ()
    not_exercised: dict[str, str] = {}
    not_imported: tuple[str, ...] = ()
    orders: tuple[OrderRow, ...] = ()
    notices: tuple[str, ...] = ()
    stopped: str | None = None
    cached: bool = False
    seconds: float | None = None
    environment: Environment | None = None
    loaded: dict[str, tuple[str, ...]] = {}
    libraries: tuple[Library, ...] = ()
    command_runs: int | None = None
    command_passes: bool | None = None
    changed_files: tuple[str, ...] = ()
    skipped: dict[str, str] = {}
    differences: tuple[Difference, ...] = ()


NO_COVERAGE = Coverage(orders=0, decided=0, exhaustive=False)


def fails(finding: Finding, fail_on: FailOn) -> bool:
    failing = {"error": ("error",), "warning": ("error", "warning"), "never": ()}[fail_on]
    return finding.severity in failing and not finding.ignored


def exit_status(report: Report, fail_on: FailOn) -> int:
    if report.verdict == "inconclusive":
        return 3
    return int(any(fails(finding, fail_on) for finding in report.findings))


def to_json(report: Report) -> str:
    # The standard encoder, since a path need not be valid Unicode. A CI runner obeys `##[`
    # anywhere in a line, and the escape means the same to a JSON reader.
    return json.dumps(msgspec.to_builtins(report), indent=2).replace("##[", "#\\u0023[") + "\n"


def from_json(document: Any) -> Report:
    version = document.get("schema") if isinstance(document, dict) else None
    if isinstance(version, int) and version > SCHEMA:
        raise UsageError(f"this report has format {version}; upgrade envdoctor to read it")
    try:
        return msgspec.convert(document, Report)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"this is not a whole envdoctor report: {error}") from None


def json_schema() -> dict[str, Any]:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **msgspec.json.schema(Report),
    }
