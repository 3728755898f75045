"""A failure whose message is in the table. A row names its own mechanism."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.known_messages import Match
from envdoctor.install.managers.choose import commands_for, is_from_conda
from envdoctor.knowledge.known_messages import Fix, KnownFailure
from envdoctor.knowledge.system_libraries import library_called
from envdoctor.mechanisms.shared.advice import is_in_conda, meeting, system_packages
from envdoctor.mechanisms.shared.vetting import vetted
from envdoctor.model.change import Install, SetVariable, Way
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
    Suggestion,
)

# A row outranks a guess from a message's form, and yields to what the files themselves show.
KNOWN_MESSAGE = Sign("the message is a known one", VERY_LIKELY)
DECISIVE_MESSAGE = Sign("the message names its own cause", VERY_STRONG)
DECISIVE_WITHOUT_FILES = Sign("the message names its own cause, and is all there is", CERTAIN)


def detect(evidence: Evidence, mechanisms: Mapping[str, Mechanism]) -> Iterator[Hypothesis]:
    """Yield the causes that the table gives for a line that fails alone.

    Where lines fail only together, what differs from their twin says more than any message.
    """
    if not evidence.alone:
        return
    for match in evidence.known:
        row = match.row
        if not row.cause:
            continue
        settings = (setting for fix in match.fixes for setting in _variables(fix, match))
        yield Hypothesis(
            mechanisms[row.mechanism],
            _Known(evidence, match),
            (_sign(row, evidence),),
            tuple(settings),
            involved=match.fill_all(row.involved) or (row.id,),
            lacks_device=row.lacks_device,
        )


def _sign(row: KnownFailure, evidence: Evidence) -> Sign:
    if not row.is_decisive:
        return KNOWN_MESSAGE
    return DECISIVE_MESSAGE if evidence.files.installed else DECISIVE_WITHOUT_FILES


def matches_of(evidence: Evidence, mechanism: Mechanism) -> list[Match]:
    return [match for match in evidence.known if match.row.mechanism == mechanism.name]


def match_with_fact(evidence: Evidence, mechanism: Mechanism, fact: str) -> Match | None:
    """Return the first match whose row gives this fact to the mechanism's detector."""
    for match in matches_of(evidence, mechanism):
        if fact in match.row.facts:
            return match
    return None


def advice_for(hypothesis: Hypothesis, evidence: Evidence, proof: Proof | None) -> list[Suggestion]:
    """Return the mechanism's own advice, with what the table says about this very message.

    A row with a cause has guessed it from the message alone, so it yields to advice from the files.
    """
    advice = list(hypothesis.facts.describe(proof).advice)
    has_own_cure = hypothesis.changes or any(suggestion.is_the_cure for suggestion in advice)
    is_from_files = evidence.files.installed and has_own_cure
    matches = matches_of(evidence, hypothesis.mechanism)
    is_from_the_table = isinstance(hypothesis.facts, _Known)  # so it has that advice already
    if matches and not is_from_the_table and not (matches[0].row.cause and is_from_files):
        advice = [*_advice_in(matches[0], evidence), *advice]
    if hypothesis.mechanism.is_native and evidence.alone:
        advice = [*(meeting(unmet) for unmet in evidence.unmet[:1] if unmet.provider), *advice]
    return list(dict.fromkeys(vetted(suggestion, evidence) for suggestion in advice))


@dataclass(frozen=True)
class _Known:
    evidence: Evidence
    match: Match

    def describe(self, proof: Proof | None) -> Description:
        match = self.match
        return Description(
            match.fill(match.row.cause),
            advice=tuple(_advice_in(match, self.evidence)),
            headline=match.fill(match.row.title) or None,
        )


def _advice_in(match: Match, evidence: Evidence) -> Iterator[Suggestion]:
    is_the_cure = evidence.alone
    for_conda = []
    for fix in match.fixes:
        # A variable is tried by experiment. The advice after it in the row must not overtake it.
        if fix.variables:
            is_the_cure = False
        is_conda_only = fix.conda and not fix.install
        if fix.libraries:
            yield from system_packages(evidence, list(_libraries(fix, match)))
        elif not is_conda_only or is_in_conda(evidence):
            yield _suggestion(fix, match, evidence, is_the_cure)
        elif not evidence.files.installed:  # the log may just not show that it is conda
            summary = f"With conda: {match.fill(fix.summary)}"
            for_conda.append(Install(summary, fix.conda, from_conda=True, is_the_cure=False))
    yield from for_conda


def _libraries(fix: Fix, match: Match) -> Iterator[str]:
    """Yield the fix's libraries, also where it gives only the word for find_library()."""
    for name in map(match.fill, fix.libraries):
        if ".so" in name:
            yield name
        else:
            yield library_called(name) or f"lib{name}.so"


def _variables(fix: Fix, match: Match) -> Iterator[SetVariable]:
    for name, value in fix.variables.items():
        yield SetVariable(match.fill(name), match.fill(value) or None)


def _suggestion(fix: Fix, match: Match, evidence: Evidence, is_the_cure: bool) -> Suggestion:
    """Return the fix as an install if an installer can do all of it, and else as advice."""
    installed, install = evidence.files.installed, _install(fix, match, evidence, is_the_cure)
    values = {**match.values, "python": installed.python.path if installed else "python"}
    quoted = Match(match.row, {name: shlex.quote(value) for name, value in values.items()})
    lines = [*(setting.as_shell for setting in _variables(fix, match)), *quoted.fill_all(fix.shell)]
    changes_packages = install.add or install.remove
    if changes_packages and not lines and not fix.python:
        return install
    safe = vetted(install, evidence) if changes_packages else install
    if isinstance(safe, Advice):
        return safe
    shell = (*commands_for(safe, installed), *lines)
    return Advice(safe.summary, shell, match.fill_all(fix.python), is_the_cure)


def _install(fix: Fix, match: Match, evidence: Evidence, is_the_cure: bool) -> Install:
    """Return the fix's install, without any list that needs a name which the message lacks."""

    def filled(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(map(match.fill, names)) if all(map(match.can_fill, names)) else ()

    summary, installed = match.fill(fix.summary), evidence.files.installed
    is_for_pip = installed and fix.install and not is_from_conda(fix.install[0], installed)
    if fix.conda and is_in_conda(evidence) and not is_for_pip:
        return Install(
            summary, fix.conda, from_conda=True, is_the_cure=is_the_cure, is_sourced=True
        )
    ways = {Way.UPGRADE: fix.upgrade, Way.REINSTALL: fix.reinstall, Way.REBUILD: fix.rebuild}
    way = next((way for way, names in ways.items() if names), Way.INSTALL)
    names = ways.get(way, fix.install)
    install = Install(summary, filled(names), filled(fix.uninstall), way, is_the_cure=is_the_cure)
    return replace(install, is_sourced=not any(name.startswith("{") for name in names))
