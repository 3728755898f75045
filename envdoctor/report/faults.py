"""Each fault of an examination as an error finding, with its reproducer."""

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envdoctor.english import listed
from envdoctor.environment.variables import shown
from envdoctor.fixes import shell
from envdoctor.fixes.words import word, word_rule
from envdoctor.investigate.causes import Diagnosis
from envdoctor.investigate.examine import Examination
from envdoctor.investigate.faults import Fault, fails_in_every_order
from envdoctor.investigate.options import Options
from envdoctor.investigate.orders import Plan, Search
from envdoctor.investigate.target import Target
from envdoctor.mechanisms.ids import finding_id
from envdoctor.mechanisms.phrases import loader_of
from envdoctor.model.change import Reorder
from envdoctor.model.environment import Environment
from envdoctor.model.hypothesis import Inherited
from envdoctor.model.trial import Run
from envdoctor.model.workload import Order
from envdoctor.probe.script import hang_seconds, reproducing_lines
from envdoctor.report.findings import build_finding
from envdoctor.report.portable import portable_script
from envdoctor.report.record import Finding, Kind, Stage
from envdoctor.report.remedies import fault_remedies, has_one_process_fix
from envdoctor.report.titles import failure_title

NO_PTRACE = "ptrace is not allowed here, so there is no native stack"
MOST_SENTENCES = 4  # in a cause
LEADING_LIBRARIES = 3  # the most involved, among which a hidden package is worth a mention


def fault_finding(fault: Fault, examination: Examination, is_cured: bool = False) -> Finding:
    """`is_cured` means that a fix passed on the user's command. The caller adds that remedy."""
    diagnosis, search = fault.first, examination.search
    failure, evidence, hypothesis = diagnosis.failure, diagnosis.evidence, diagnosis.hypothesis
    options = examination.fixes.options.get(fault, Options())
    kind = _kind(fault, search)
    title = failure_title(failure, evidence.run, kind, search.target.script)
    finding = build_finding(hypothesis, evidence, "error", title, diagnosis.proof)
    is_fixed = is_cured or has_one_process_fix(examination)
    own_id = finding_id(hypothesis, failure.lines)
    return replace(
        finding,
        id=own_id,
        aliases=tuple(sorted(_ids(fault) - {own_id})),
        steps=failure.lines,
        symbols=tuple(dict.fromkeys((*finding.symbols, *_ranked_symbols(diagnosis)))),
        reproducer=reproducer(
            failure.lines, search.failed[failure.lines], search.target, _guilty_variables(diagnosis)
        ),
        script=_script(diagnosis, search),
        remedies=fault_remedies(fault, examination, is_cured),
        kind=kind,
        stage=_stage(diagnosis, search),
        failed_runs=failure.tally.failed,
        runs=failure.tally.runs,
        rule=word_rule(options.rule) if options.rule else None,
        also=tuple(other.lines for other in fault.failures[1:]),
        tried=tuple(_tried(fault, examination)),
        cause=_with_hidden_package(finding.cause, diagnosis),
        remarks=tuple(_remarks(diagnosis, search.target, is_fixed)),
    )


def reproducer(
    lines: Order, failed: Run, target: Target, guilty_variables: Sequence[str] = ()
) -> str:
    """The command sets the `guilty_variables`, as well as those that are always shown."""
    environment, timeout = target.environment, target.request.config.timeout
    return shell.command(
        environment.interpreter.path,
        reproducing_lines(lines, failed, timeout),
        _variables_to_set(environment, guilty_variables),
        hang_seconds(failed, timeout),
    )


def _script(diagnosis: Diagnosis, search: Search) -> str:
    target, lines = search.target, diagnosis.failure.lines
    failed, timeout = search.failed[lines], target.request.config.timeout
    # With an alarm, a hang ends by itself where no `timeout` stands in front of the script.
    failed = dataclasses.replace(failed, survives_sigterm=failed.outcome == "hang")
    variables = _variables_to_set(target.environment, _guilty_variables(diagnosis))
    code = reproducing_lines(lines, failed, timeout)
    return portable_script(code, diagnosis.evidence.run, variables, target.files)


def _variables_to_set(environment: Environment, guilty_variables: Sequence[str]) -> dict[str, str]:
    guilty = {name: environment.variables[name] for name in guilty_variables}
    return shown(environment.variables) | guilty


def _guilty_variables(diagnosis: Diagnosis) -> list[str]:
    difference = diagnosis.hypothesis.difference
    return [difference.name] if isinstance(difference, Inherited) else []


def _kind(fault: Fault, search: Search) -> Kind:
    failure = fault.first.failure
    if failure.helpers:
        return "only-after-another"
    if failure.alone:
        return "alone"
    if fails_in_every_order(fault, search.known):
        return "every-order"
    return "after-another"


def _stage(diagnosis: Diagnosis, search: Search) -> Stage:
    if diagnosis.failure.at_exit:
        return "exit"
    if diagnosis.failure.lines[-1] in search.known.problem.steps:
        return "step"
    return "exercise"


def _ids(fault: Fault) -> set[str]:
    """Every id that the fault has, or would have had without the experiments that refined it."""
    ids = set()
    for diagnosis in fault.diagnoses:
        lines = diagnosis.failure.lines
        ids.add(finding_id(diagnosis.hypothesis, lines))
        if diagnosis.proof.is_supported and diagnosis.first_guess:
            ids.add(finding_id(diagnosis.first_guess, lines))
    return ids


def _ranked_symbols(diagnosis: Diagnosis) -> tuple[str, ...]:
    """Other symbols that moved between the same libraries, which a maintainer should hide too."""
    difference = diagnosis.hypothesis.difference
    suspects = (each for each in diagnosis.evidence.suspects if each.group.difference == difference)
    return tuple(symbol for suspect in suspects for symbol in suspect.symbols)


def _with_hidden_package(cause: str, diagnosis: Diagnosis) -> str:
    """Add a sentence if a library belongs to a package that only another package imports."""
    evidence, hypothesis = diagnosis.evidence, diagnosis.hypothesis
    has_room = len(cause.split(". ")) < MOST_SENTENCES
    if evidence.alone or not hypothesis.mechanism.is_native or not has_room:
        return cause
    path = next(filter(evidence.is_hidden, hypothesis.libraries[:LEADING_LIBRARIES]), None)
    if not path or path not in evidence.libraries:
        return cause
    package, loader = evidence.files.who(path), loader_of(evidence, path)
    return f"{cause} You never imported {package} yourself: {loader} brings it in."


def _remarks(diagnosis: Diagnosis, target: Target, is_fixed: bool) -> Iterator[str]:
    guilty = _guilty_variables(diagnosis)
    if secret := [name for name in diagnosis.secret_variables if name not in guilty]:
        yield (
            f"The reproducer also needs {listed(secret)} to be set as it was "
            "here; the value is not shown."
        )
    if gaps := list(_missing_evidence(diagnosis.evidence.run)):
        yield f"Missing evidence: {'; '.join(gaps)}."
    if any(target.script.step(line).device == "display" for line in diagnosis.failure.lines):
        yield "The reproducer opens a window, so it needs a display, or xvfb-run."
    hypothesis = diagnosis.hypothesis
    is_worth_a_release = hypothesis.mechanism.is_native and hypothesis.blame and not is_fixed
    if is_worth_a_release and not target.request.try_versions:
        yield (
            "Another release may cure it: `envdoctor scan --try-versions` downloads some and "
            "tries them."
        )


def _missing_evidence(run: Run) -> Iterator[str]:
    if not run.trace:
        yield "the loader gave no trace, so only the memory map was compared"
    elif not run.bindings:
        yield "the loader logs no symbol bindings, so they were worked out from the files"
    if run.ptrace_denied and run.outcome in ("signal", "hang"):
        yield NO_PTRACE


def _tried(fault: Fault, examination: Examination) -> Iterator[str]:
    search, fixes = examination.search, examination.fixes
    if not (options := fixes.options.get(fault)):
        return
    can_reorder = any(isinstance(option.change, Reorder) for option in options.cures)
    if not can_reorder and not fault.first.failure.alone and len(search.known.steps) > 1:
        is_every_one = search.plan is Plan.EVERY_ORDER and len(examination.faults) == 1
        yield "every import order" if is_every_one else "other import orders"
    files = search.target.files
    yield from (word(change, files).summary for change in options.useless)
    if fault in fixes.releases:
        yield from fixes.releases[fault].failed
    yield from (f"{word(each, files).summary} (another line then fails)" for each in fixes.rejected)
