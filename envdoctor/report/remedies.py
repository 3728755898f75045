"""The remedies of a fault: the fixes that were tried on its steps, and untried advice."""

from collections.abc import Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement

from envdoctor.english import upper_first
from envdoctor.environment.distributions import Installed
from envdoctor.environment.package_commands import installer_of
from envdoctor.fixes import shell
from envdoctor.fixes.script import apply_changes
from envdoctor.fixes.words import word
from envdoctor.investigate.examine import Examination
from envdoctor.investigate.faults import Fault
from envdoctor.investigate.fixes import Fix, partial_fix
from envdoctor.investigate.options import Options
from envdoctor.investigate.target import Target
from envdoctor.mechanisms.known_failure import advice_for
from envdoctor.model.change import Change, Isolate, Pin, Reorder
from envdoctor.model.environment import Environment
from envdoctor.model.hypothesis import Advice
from envdoctor.report.findings import as_remedy
from envdoctor.report.record import Remedy

_PARTIAL = "It removes this failure, but the whole set still fails for another finding."
STILL_CLASHING = "The libraries still clash with this fix, so calls that were not tried may fail."


def fault_remedies(fault: Fault, examination: Examination, is_cured: bool) -> tuple[Remedy, ...]:
    """The right release or package comes before a way around the wrong one.

    `is_cured` means that a fix passed on the user's command. It replaces those tried on the steps.
    """
    options = examination.fixes.options.get(fault, Options())
    tested = [] if is_cured else _tested_remedies(fault, options, examination)
    if any(_includes(fix, Pin) for fix in examination.fixes.verified):
        return tuple(tested)  # a release is verified, and advice could only guess at one
    advice = _untried_advice(fault, options, examination.search.target)
    if is_cured or has_one_process_fix(examination):
        advice = [each for each in advice if each.leads]
    leading = [each for each in advice if each.leads][:1]
    rest = [each for each in advice if each not in leading]
    return (*map(as_remedy, leading), *tested, *map(as_remedy, rest))


def has_one_process_fix(examination: Examination) -> bool:
    """Whether a verified fix lets all the steps run in the same process."""
    return any(not _includes(fix, Isolate) for fix in examination.fixes.verified)


def shell_lines(
    changes: Sequence[Change], environment: Environment, installed: Installed
) -> tuple[str, ...]:
    """The commands that make the changes in the user's own environment and shell."""
    exports = shell.exports(changes, environment)
    pins = [change for change in changes if isinstance(change, Pin)]
    releases = {
        r: source for pin in pins for r, source in zip(pin.releases, pin.sources, strict=True)
    }
    if not releases:
        return tuple(exports)
    installer = installer_of(Requirement(pins[0].releases[0]).name, installed, releases)
    return installer.install(*releases), *exports


def _tested_remedies(fault: Fault, options: Options, examination: Examination) -> list[Remedy]:
    """If nothing cures the whole set of steps, offer what cures this one of its faults."""
    search = examination.search
    if examination.fixes.verified:
        return [_verified_remedy(fix, search.target) for fix in examination.fixes.verified]
    if options.cures and len(examination.faults) > 1:
        fix = partial_fix(options.cures[0], fault, search)
        return [replace(_remedy(fix, search.target), caveat=_PARTIAL)]
    return []


def _untried_advice(fault: Fault, options: Options, target: Target) -> list[Advice]:
    """Advice to set a variable is left out if an experiment has already tried that setting."""
    diagnosis = fault.first
    changes = [*options.useless, *(option.change for option in options.cures)]
    tried = {tuple(shell.exports([change], target.environment)) for change in changes}
    advice = advice_for(diagnosis.hypothesis, diagnosis.evidence, diagnosis.proof)
    return [each for each in advice if not each.shell or each.shell not in tried]


def _includes(fix: Fix, kind: type[Change]) -> bool:
    return any(isinstance(change, kind) for change in fix.changes)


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
    if python == fix.printed and not _includes(fix, Reorder):
        python = ()  # the fix is all in the shell
    return Remedy(
        summary=upper_first("; ".join(wording.summary for wording in wordings)),
        verified=False,
        command=None,
        cost=" ".join(dict.fromkeys(wording.cost for wording in wordings)),
        shell=shell_lines(fix.changes, target.environment, target.files.installed)
        + shell.eager_exports(target.environment),
        python=python,
    )
