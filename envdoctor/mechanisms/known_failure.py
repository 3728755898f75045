"""A failure whose message is in the table. A row names its own mechanism."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from envdoctor.environment.package_commands import Conda
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.known import Match
from envdoctor.knowledge.signatures import Fix, KnownFailure
from envdoctor.knowledge.system_libraries import library_called
from envdoctor.mechanisms.advice import Commands, system_packages
from envdoctor.model.change import SetVariable
from envdoctor.model.hypothesis import (
    CERTAIN,
    LIKELY,
    Advice,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)

# A row outranks a guess from a message's form, and yields to what the files themselves show.
KNOWN_MESSAGE = Sign("the message is a known one", LIKELY + 3)
DECISIVE_MESSAGE = Sign("the message names its own cause", CERTAIN / 2 + 1)
DECISIVE_WITHOUT_FILES = Sign("the message names its own cause, and is all there is", CERTAIN + 2)


def detect(evidence: Evidence, mechanisms: Mapping[str, Mechanism]) -> Iterator[Hypothesis]:
    """Where lines fail only together, what differs from their twin says more than any message."""
    if not evidence.alone:
        return
    for match in evidence.known:
        row = match.row
        if not row.cause:
            continue
        settings = (setting for fix in row.fix for setting in _variables(fix, match))
        yield Hypothesis(
            mechanisms[row.mechanism],
            _Known(evidence, match),
            (_sign(row, evidence),),
            tuple(settings),
            parties=tuple(map(match.fill, filter(match.can_fill, row.parties))) or (row.id,),
            lacks_device=row.lacks_device,
        )


def _sign(row: KnownFailure, evidence: Evidence) -> Sign:
    if not row.is_decisive:
        return KNOWN_MESSAGE
    return DECISIVE_MESSAGE if evidence.files.installed else DECISIVE_WITHOUT_FILES


def matches_of(evidence: Evidence, mechanism: Mechanism) -> list[Match]:
    return [match for match in evidence.known if match.row.mechanism == mechanism.name]


def advice_for(hypothesis: Hypothesis, evidence: Evidence, proof: Proof) -> list[Advice]:
    """The mechanism's own advice, with what the table says about this very message.

    A row with a cause has guessed it from the message alone, so it yields to advice from the files.
    """
    advice = list(hypothesis.facts.describe(proof).advice)
    has_own_cure = hypothesis.changes or any(each.leads for each in advice)
    is_from_files = evidence.files.installed and has_own_cure
    for match in matches_of(evidence, hypothesis.mechanism)[:1]:
        if not isinstance(hypothesis.facts, _Known) and not (match.row.cause and is_from_files):
            advice[:0] = _advice_in(match, evidence)
    by_effect: dict[object, Advice] = {}
    for each in advice:
        by_effect.setdefault(each.shell or each.summary, each)
    return list(by_effect.values())


@dataclass(frozen=True)
class _Known:
    evidence: Evidence
    match: Match

    def describe(self, proof: Proof) -> Description:
        match = self.match
        return Description(
            match.fill(match.row.cause),
            advice=tuple(_advice_in(match, self.evidence)),
            headline=match.fill(match.row.title) or None,
        )


def _advice_in(match: Match, evidence: Evidence) -> Iterator[Advice]:
    leads, for_conda = evidence.alone, []
    for fix in match.row.fix:
        leads = leads and not fix.variables  # those can be tried, and keep their place
        if fix.libraries:
            yield from system_packages(evidence, list(_libraries(fix, match)))
        elif not fix.conda or fix.install or Commands(evidence).conda:
            python = tuple(map(match.fill, filter(match.can_fill, fix.python)))
            yield Advice(match.fill(fix.summary), _shell(fix, match, evidence), python, leads)
        elif not evidence.files.installed:  # the log may just not show that it is conda
            for_conda.append(
                Advice(f"With conda: {match.fill(fix.summary)}", (Conda().install(*fix.conda),))
            )
    yield from for_conda


def _libraries(fix: Fix, match: Match) -> Iterator[str]:
    """A row may give just the word that a package passes to find_library()."""
    for name in map(match.fill, fix.libraries):
        yield name if ".so" in name else library_called(name) or f"lib{name}.so"


def _variables(fix: Fix, match: Match) -> Iterator[SetVariable]:
    for name, value in fix.variables.items():
        yield SetVariable(match.fill(name), match.fill(value) or None)


def _shell(fix: Fix, match: Match, evidence: Evidence) -> tuple[str, ...]:
    """A command that would need a name that the log lacks is left out."""
    commands, lines = Commands(evidence), []
    conda = commands.conda
    wants_conda = not (evidence.files.installed and fix.install) or commands.is_from_conda(
        fix.install[0]
    )
    if conda and fix.conda and wants_conda:
        return (conda.install(*fix.conda),)
    for write, names in (
        (commands.uninstall, fix.uninstall),
        (commands.install, fix.install),
        (commands.upgrade, fix.upgrade),
        (commands.reinstall, fix.reinstall),
        (commands.rebuild, fix.rebuild),
    ):
        if names and all(map(match.can_fill, names)):
            lines.append(write(*map(match.fill, names)))
    lines += [setting.as_shell for setting in _variables(fix, match)]
    installed = evidence.files.installed
    values = {**match.values, "python": installed.python.path if installed else "python"}
    quoted = Match(match.row, {name: shlex.quote(value) for name, value in values.items()})
    return (*lines, *map(quoted.fill, filter(quoted.can_fill, fix.shell)))
