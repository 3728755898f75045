"""Two libraries enter the same name in a registry that the process shares."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.known_messages import Match
from envdoctor.mechanisms.known_failure import match_with_fact
from envdoctor.mechanisms.shared import changes
from envdoctor.mechanisms.shared.phrases import branch, loader_of
from envdoctor.model.change import Change
from envdoctor.model.hypothesis import (
    LIBRARY_SAID_SO,
    VERY_STRONG,
    Advice,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)
from envdoctor.model.trial import STARTUP

MECHANISM = Mechanism("duplicate-registration", is_clash=True)
HOLDERS_UNKNOWN = Sign("the library said so, but no two were found that hold the name", VERY_STRONG)


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if evidence.run.passed:
        return
    if match := match_with_fact(evidence, MECHANISM, "what"):
        yield _hypothesis(evidence, match)


def _hypothesis(evidence: Evidence, match: Match) -> Hypothesis:
    files, name = evidence.files, match.values.get("name", "")
    holders = [
        path
        for path, line in evidence.libraries.items()
        if line != STARTUP and not files.is_python(path) and files.contains(path, name)
    ]
    pair = _registrants(evidence, holders, match.row.marker)
    facts = _Registered(evidence, match, name, pair)
    if not pair:
        signs = (HOLDERS_UNKNOWN,)
        return Hypothesis(MECHANISM, facts, signs, involved=(name,), libraries=tuple(holders))
    first, second = pair
    to_try: list[Change] = []
    if first in evidence.run.global_scope:
        to_try = [*changes.deep_bind(evidence, second), *changes.keep_local(evidence, first)]
    return Hypothesis(
        MECHANISM,
        facts,
        (LIBRARY_SAID_SO,),
        tuple(to_try),
        involved=(files.who(first), files.who(second)),
        libraries=pair,
        symbols=(name,),
        blame=files.package_of(second),
    )


def _registrants(evidence: Evidence, holders: list[str], marker: str) -> tuple[str, str] | None:
    """Return the file that registered the name, and the one that then failed to."""
    late = [path for path in holders if evidence.libraries[path] == evidence.run.at]
    if not late:
        return None
    hints = [os.path.realpath(raised.path) for raised in evidence.raised if raised.path]
    hints += [*(frame.file for frame in evidence.frames[::-1]), evidence.last_constructor or ""]
    second = next((path for path in hints if path in late), late[-1])
    others = [path for path in holders if path != second]
    if not others:
        return None
    earlier = [path for path in others if path not in late] or others
    # A short name is in many files. The first registrant shares the most symbols with the second.
    # Where the registry is compiled into each user, as pybind11's is, it has the message too.
    if evidence.files.contains(second, marker):
        earlier = [path for path in earlier if evidence.files.contains(path, marker)] or earlier
    symbols = evidence.files.symbols
    names = symbols(second).defined.keys()
    first = max(earlier, key=lambda path: len(names & symbols(path).defined.keys()))
    return first, second


@dataclass(frozen=True)
class _Registered:
    evidence: Evidence
    match: Match
    name: str
    pair: tuple[str, str] | None

    def describe(self, proof: Proof | None) -> Description:
        evidence, describe = self.evidence, self.evidence.files.describe
        facts = self.match.row.facts
        what = self.match.fill(facts["what"])
        if not self.pair:
            return Description(
                f"Two parts of the program each register {what}. The registry is shared by the "
                "whole process, and refuses the second.",
                advice=(Advice("Use the two packages in separate processes"),),
                headline=f"Two packages both register {self.name}",
                lasting_fix=facts["lasting_fix"],
            )
        (first, second), who = self.pair, evidence.files.who
        return Description(
            f"{loader_of(evidence, first)} loads {describe(first)}, which registers {what}. Then "
            f"{describe(second)} registers the same name. The registry is shared by the whole "
            "process, and refuses it.",
            (
                branch(evidence, first, f"registers {self.name}"),
                branch(evidence, second, f"registers {self.name} again"),
            ),
            lasting_fix=facts["lasting_fix"],
            headline=f"{who(first)} and {who(second)} both register {self.name}",
        )
