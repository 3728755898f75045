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
    VERY_LIKELY,
    VERY_STRONG,
    Advice,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)

# A row outranks a guess from a message's form, and yields to what the files themselves show.
KNOWN_MESSAGE = Sign("the message is a known one", VERY_LIKELY)
DECISIVE_MESSAGE = Sign("the message names its own cause", VERY_STRONG)
DECISIVE_WITHOUT_FILES = Sign("the message names its own cause, and is all there is", CERTAIN)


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
            parties=match.fill_all(row.parties) or (row.id,),
            lacks_device=row.lacks_device,
        )


def _sign(row: KnownFailure, evidence: Evidence) -> Sign:
    if not row.is_decisive:
        return KNOWN_MESSAGE
    return DECISIVE_MESSAGE if evidence.files.installed else DECISIVE_WITHOUT_FILES


def matches_of(evidence: Evidence, mechanism: Mechanism) -> list[Match]:
    return [match for match in evidence.known if match.row.mechanism == mechanism.name]


def match_with_fact(evidence: Evidence, mechanism: Mechanism, fact: str) -> Match | None:
    """The first match whose row gives this fact to the mechanism's detector."""
    for match in matches_of(evidence, mechanism):
        if fact in match.row.facts:
            return match
    return None


def advice_for(hypothesis: Hypothesis, evidence: Evidence, proof: Proof) -> list[Advice]:
    """The mechanism's own advice, with what the table says about this very message.

    A row with a cause has guessed it from the message alone, so it yields to advice from the files.
    """
    advice = list(hypothesis.facts.describe(proof).advice)
    has_own_cure = hypothesis.changes or any(each.leads for each in advice)
    is_from_files = evidence.files.installed and has_own_cure
    matches = matches_of(evidence, hypothesis.mechanism)
    is_from_the_table = isinstance(hypothesis.facts, _Known)  # so it has that advice already
    if matches and not is_from_the_table:
        match = matches[0]
        if not (match.row.cause and is_from_files):
            advice = [*_advice_in(match, evidence), *advice]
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
    leads = evidence.alone
    for_conda = []
    for fix in match.row.fix:
        # A variable is tried by experiment. The advice after it in the row must not overtake it.
        if fix.variables:
            leads = False
        is_conda_only = fix.conda and not fix.install
        if fix.libraries:
            yield from system_packages(evidence, list(_libraries(fix, match)))
        elif not is_conda_only or Commands(evidence).conda:
            python = match.fill_all(fix.python)
            yield Advice(match.fill(fix.summary), _shell(fix, match, evidence), python, leads)
        elif not evidence.files.installed:  # the log may just not show that it is conda
            for_conda.append(
                Advice(f"With conda: {match.fill(fix.summary)}", (Conda().install(*fix.conda),))
            )
    yield from for_conda


def _libraries(fix: Fix, match: Match) -> Iterator[str]:
    """A row may give just the word that a package passes to find_library()."""
    for name in map(match.fill, fix.libraries):
        if ".so" in name:
            yield name
        else:
            yield library_called(name) or f"lib{name}.so"


def _variables(fix: Fix, match: Match) -> Iterator[SetVariable]:
    for name, value in fix.variables.items():
        yield SetVariable(match.fill(name), match.fill(value) or None)


def _shell(fix: Fix, match: Match, evidence: Evidence) -> tuple[str, ...]:
    """A command that would need a name that the log lacks is left out."""
    commands, installed = Commands(evidence), evidence.files.installed
    conda = commands.conda
    needs_other_installer = installed and fix.install and not commands.is_from_conda(fix.install[0])
    if conda and fix.conda and not needs_other_installer:
        return (conda.install(*fix.conda),)
    lines = []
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
    values = {**match.values, "python": installed.python.path if installed else "python"}
    quoted = Match(match.row, {name: shlex.quote(value) for name, value in values.items()})
    return (*lines, *quoted.fill_all(fix.shell))
