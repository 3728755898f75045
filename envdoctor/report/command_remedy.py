"""A fix that was tried on the user's command, as a remedy."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envdoctor.english import upper_first
from envdoctor.fixes import shell
from envdoctor.fixes.diff import unified_diff
from envdoctor.fixes.words import word
from envdoctor.investigate.application import Application, summary_of
from envdoctor.investigate.attempts import Attempt
from envdoctor.model.change import Change
from envdoctor.model.workload import Role
from envdoctor.report.record import Remedy
from envdoctor.report.remedies import STILL_CLASHING, shell_lines

_GETS_FURTHER = "With it the command gets past this failure, and then fails in another way."
LONG_JOB_HINT = "If it is a long job, --passes-after SECONDS lets a run of that length pass."
_UNFINISHED = f"The command had not ended when the time ran out. {LONG_JOB_HINT}"
_FAILED_WHEN_WRITTEN = "It passed in a trial, but the command failed once it was written."
_PASSED_TOO_SELDOM = "It passed in a trial, but the last run that it needed was not made."
_FAILS_AN_EXERCISE = (
    "With it one of envdoctor's own small calls fails, which your command does not seem to make."
)


def command_remedy(fix: Attempt, application: Application) -> Remedy:
    replay = fix.cures[0].replay
    costs = dict.fromkeys(word(change, replay.files).cost for change in fix.aimed)
    remedy = Remedy(
        summary=upper_first(summary_of(fix)),
        verified=False,
        command=None,
        cost=" ".join(filter(None, costs)) or None,
        shell=shell_lines(fix.aimed, replay.environment, replay.files.installed),
    )
    if fix.patch:
        remedy = replace(remedy, patch=unified_diff(fix.patch.edits))
    else:
        remedy = replace(remedy, python=tuple(_guard_lines(fix)))
    if reason := _why_unverified(fix, application):
        return replace(remedy, caveat=reason)
    command = _on_the_steps(fix)
    return replace(remedy, verified=True, verified_on="command", command=command, caveat=_risk(fix))


def _guard_lines(fix: Attempt) -> Iterator[str]:
    for guard in (guard for cure in fix.cures for guard in cure.guards):
        yield f"# Just before the first import of {' or '.join(sorted(guard.packages))}:"
        yield from guard.code()


def _why_unverified(fix: Attempt, application: Application) -> str | None:
    if not fix.trial:
        return _UNFINISHED
    if not fix.passes:
        return _GETS_FURTHER
    if application.has_failed:
        return _FAILED_WHEN_WRITTEN
    if fix.owes_a_pass and not application.kept:
        return _PASSED_TOO_SELDOM
    return None


def _risk(fix: Attempt) -> str | None:
    if any(cure.fails_an_exercise for cure in fix.cures):
        return _FAILS_AN_EXERCISE
    if any(cure.option.moves_the_clash for cure in fix.cures):
        return STILL_CLASHING
    return None


def _on_the_steps(fix: Attempt) -> str | None:
    """The same change to the replayed imports, as a command that needs nothing of the project."""
    cure = fix.cures[0]
    examination = cure.replay.examination
    if len(fix.cures) > 1 or not examination:
        return None
    option, target = cure.option, examination.search.target
    changes: Sequence[Change] = [option.change]
    lines = [line for line in option.lines if target.script.step(line).role is not Role.EXERCISE]
    for each in examination.fixes.verified:
        if each.is_made_of(option.change):
            changes, lines = each.changes, list(each.whole)
    return shell.command_with(changes, target.script.arranged(lines), target.environment)
