"""Each fault of an examination as an error finding, with its reproducer and remedies."""

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement

from envdoctor.english import listed, upper_first
from envdoctor.environment.distributions import Installed
from envdoctor.environment.package_commands import installer_of
from envdoctor.environment.variables import shown
from envdoctor.fixes import shell
from envdoctor.fixes.script import apply_changes
from envdoctor.fixes.words import word, word_rule
from envdoctor.investigate.causes import Diagnosis
from envdoctor.investigate.examine import Examination
from envdoctor.investigate.faults import Fault, fails_in_every_order
from envdoctor.investigate.fixes import Fix, partial_fix
from envdoctor.investigate.options import Options
from envdoctor.investigate.orders import Plan, Search
from envdoctor.investigate.releases import Releases
from envdoctor.investigate.target import Target
from envdoctor.mechanisms.ids import finding_id
from envdoctor.mechanisms.known_failure import advice_for
from envdoctor.mechanisms.phrases import loader_of
from envdoctor.model.change import Change, Isolate, Pin, Reorder
from envdoctor.model.environment import Environment
from envdoctor.model.hypothesis import Inherited
from envdoctor.model.trial import Run
from envdoctor.model.workload import Order
from envdoctor.probe.script import hang_seconds, reproducing_lines
from envdoctor.report.findings import as_remedy, build_finding
from envdoctor.report.portable import portable_script
from envdoctor.report.record import Finding, Kind, Remedy, Stage
from envdoctor.report.titles import failure_title

NO_PTRACE = "ptrace is not allowed here, so there is no native stack"
_PARTIAL = "It removes this failure, but the whole set still fails for another finding."
STILL_CLASHING = "The libraries still clash with this fix, so calls that were not tried may fail."


def fault_finding(fault: Fault, examination: Examination, is_cured: bool = False) -> Finding:
    """Where it `is_cured` on the user's command, the caller adds that fix in place of these."""
    diagnosis, search, fixes = fault.first, examination.search, examination.fixes
    failure, evidence, hypothesis = diagnosis.failure, diagnosis.evidence, diagnosis.hypothesis
    options, kind = fixes.options.get(fault, Options()), _kind(fault, search)
    title = failure_title(failure, evidence.run, kind, search.target.script)
    finding = build_finding(hypothesis, evidence, "error", title, diagnosis.proof)
    remedies = [_verified_remedy(fix, search.target) for fix in fixes.verified if not is_cured]
    if not remedies and not is_cured and len(examination.faults) > 1:
        partial = (partial_fix(option, fault, search) for option in options.cures[:1])
        remedies = [replace(_remedy(fix, search.target), caveat=_PARTIAL) for fix in partial]
    is_fixed = is_cured or any(not _is_isolating(fix) for fix in fixes.verified)
    has_release = any(isinstance(each, Pin) for fix in fixes.verified for each in fix.changes)
    if not has_release:  # advice could only guess at one
        remedies = _with_advice(remedies, is_fixed, diagnosis, options, search.target)
    own_id = finding_id(hypothesis, failure.lines)
    return replace(
        finding,
        id=own_id,
        aliases=tuple(sorted(_ids(fault) - {own_id})),
        steps=failure.lines,
        symbols=tuple(dict.fromkeys((*finding.symbols, *_ranked_symbols(diagnosis)))),
        reproducer=reproducer(
            failure.lines, search.failed[failure.lines], search.target, _culprits(diagnosis)
        ),
        script=_script(diagnosis, search),
        remedies=tuple(remedies),
        kind=kind,
        stage=_stage(diagnosis, search),
        failed_runs=failure.tally.failed,
        runs=failure.tally.runs,
        rule=options.rule and word_rule(options.rule),
        also=tuple(other.lines for other in fault.failures[1:]),
        tried=tuple(_tried(fault, examination)),
        cause=_with_hidden_package(finding.cause, diagnosis),
        remarks=tuple(_remarks(diagnosis, search.target, is_fixed)),
    )


def reproducer(lines: Order, failed: Run, target: Target, culprits: Sequence[str] = ()) -> str:
    """`culprits` are variables that it must carry, beside those that are always shown."""
    environment, timeout = target.environment, target.request.config.timeout
    return shell.command(
        environment.interpreter.path,
        reproducing_lines(lines, failed, timeout),
        _carried(environment, culprits),
        hang_seconds(failed, timeout),
    )


def _script(diagnosis: Diagnosis, search: Search) -> str:
    target, lines = search.target, diagnosis.failure.lines
    failed, timeout = search.failed[lines], target.request.config.timeout
    # With an alarm, a hang ends by itself where no `timeout` stands in front of the script.
    failed = dataclasses.replace(failed, survives_sigterm=failed.outcome == "hang")
    variables = _carried(target.environment, _culprits(diagnosis))
    code = reproducing_lines(lines, failed, timeout)
    return portable_script(code, diagnosis.evidence.run, variables, target.files)


def _carried(environment: Environment, culprits: Sequence[str]) -> dict[str, str]:
    return shown(environment.variables) | {name: environment.variables[name] for name in culprits}


def shell_lines(
    changes: Sequence[Change], environment: Environment, installed: Installed
) -> tuple[str, ...]:
    """What makes the changes in the user's own environment and shell."""
    exports = shell.exports(changes, environment)
    releases = [name for each in changes if isinstance(each, Pin) for name in each.releases]
    if not releases:
        return tuple(exports)
    installer = installer_of(Requirement(releases[0]).name, installed)
    return installer.install(*releases), *exports


def _culprits(diagnosis: Diagnosis) -> list[str]:
    difference = diagnosis.hypothesis.difference
    return [difference.name] if isinstance(difference, Inherited) else []


def _with_advice(
    tested: list[Remedy], is_fixed: bool, diagnosis: Diagnosis, options: Options, target: Target
) -> list[Remedy]:
    """The right release or package comes before a way around the wrong one."""
    changes = [*options.useless, *(option.change for option in options.cures)]
    tried = {tuple(shell.exports([change], target.environment)) for change in changes} - {()}
    advice = advice_for(diagnosis.hypothesis, diagnosis.evidence, diagnosis.proof)
    advice = [each for each in advice if each.shell not in tried]
    leading = [each for each in advice if each.leads][:1]
    rest = [each for each in advice if each not in leading and (each.leads or not is_fixed)]
    return [*map(as_remedy, leading), *tested, *map(as_remedy, rest)]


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
    return {
        finding_id(hypothesis, each.failure.lines)
        for each in fault.diagnoses
        for hypothesis in (each.hypothesis, each.proof.is_supported and each.first_guess)
        if hypothesis
    }


def _ranked_symbols(diagnosis: Diagnosis) -> tuple[str, ...]:
    """Other symbols that moved between the same libraries, which a maintainer should hide too."""
    difference = diagnosis.hypothesis.difference
    suspects = (each for each in diagnosis.evidence.suspects if each.group.difference == difference)
    return tuple(symbol for suspect in suspects for symbol in suspect.symbols)


def _with_hidden_package(cause: str, diagnosis: Diagnosis) -> str:
    evidence, hypothesis = diagnosis.evidence, diagnosis.hypothesis
    has_room = cause.count(". ") < 3  # a cause has four sentences at most
    if evidence.alone or not hypothesis.mechanism.is_native or not has_room:
        return cause
    path = next(filter(evidence.is_hidden, hypothesis.libraries[:3]), None)
    if not path or path not in evidence.libraries:
        return cause
    package, loader = evidence.files.who(path), loader_of(evidence, path)
    return f"{cause} You never imported {package} yourself: {loader} brings it in."


def _remarks(diagnosis: Diagnosis, target: Target, is_fixed: bool) -> Iterator[str]:
    if secret := [name for name in diagnosis.secret_variables if name not in _culprits(diagnosis)]:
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
    yield from fixes.releases.get(fault, Releases()).failed
    yield from (f"{word(each, files).summary} (another line then fails)" for each in fixes.rejected)


def _is_isolating(fix: Fix) -> bool:
    return any(isinstance(change, Isolate) for change in fix.changes)


def _verified_remedy(fix: Fix, target: Target) -> Remedy:
    command = shell.command_with(fix.changes, target.script.arranged(fix.whole), target.environment)
    remedy = replace(_remedy(fix, target), verified=True, verified_on="steps", command=command)
    if fix.moves_the_clash:
        return replace(remedy, caveat=STILL_CLASHING)
    return remedy


def _remedy(fix: Fix, target: Target) -> Remedy:
    wordings = list(dict.fromkeys(word(change, target.files) for change in fix.changes))
    script = target.script.arranged(fix.printed)
    python = apply_changes(script, fix.changes, target.environment.variables).lines
    if python == fix.printed and not any(isinstance(each, Reorder) for each in fix.changes):
        python = ()
    return Remedy(
        summary=upper_first("; ".join(wording.summary for wording in wordings)),
        verified=False,
        command=None,
        cost=" ".join(dict.fromkeys(wording.cost for wording in wordings)),
        shell=shell_lines(fix.changes, target.environment, target.files.installed),
        python=python,
    )
