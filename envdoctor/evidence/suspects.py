"""Rank the moved references. A healthy order moves hundreds, so a count says nothing."""

import functools
import math
import re
from dataclasses import dataclass
from typing import Literal

from envdoctor.elf.names import brief, demangle
from envdoctor.elf.records import TLS, WRITABLE
from envdoctor.evidence.evidence import Evidence, bindings_of, rows_in
from envdoctor.evidence.files import is_libstdcxx
from envdoctor.evidence.moves import Group, Move
from envdoctor.model.trial import Bindings

Sign = Literal["size", "writable", "split", "called", "none"]

TOP_FRAMES = 8
_TYPE_INFORMATION = ("_ZTV", "_ZTI", "_ZTS", "_ZTT", "_ZTC")
_ALLOCATION = ("_Znw", "_Zna", "_Zdl", "_Zda")
_STANDARD = re.compile(r"_Z(GV|T[VISTH])?Z?N?K?(S[tabsiod]|9__gnu_cxx|10__cxxabiv1)|__cxa_|__once_")
# The standard containers have kept their layout through every release of libstdc++.
_STABLE = re.compile(
    r"_ZNK?St(6vector|5deque|10_Hashtable|8_Rb_tree|\d+_Sp_counted|\d+_Bvector|8__detail9_Map_base)"
)
# The first words of a mangled name, up to its class; or the prefix of a C function.
_FAMILY = re.compile(r"_ZNK?(St)?(\d+)|([A-Za-z][a-z0-9]+|[A-Z0-9]+)(?=[_A-Z])")


@dataclass(frozen=True)
class Suspect:
    group: Group
    score: float
    sign: Sign
    ranked: tuple[Move, ...]  # best first
    stayed: (
        str | None
    )  # for a split: a symbol of the same family that the old provider still serves

    @property
    def best(self) -> Move:
        return self.ranked[0]

    @property
    def is_standard(self) -> bool:
        """Whether the best symbol is one of the C++ standard library's."""
        return is_standard(self.best.name)

    @property
    def symbols(self) -> tuple[str, ...]:
        """The best data and the best functions, since a hundred of one would hide the other."""
        alike = [move for move in self.ranked if move.old.is_data == self.best.old.is_data]
        unlike = [move for move in self.ranked if move.old.is_data != self.best.old.is_data]
        chosen = [*alike[:6], *unlike[:4], *alike[6:16]]
        return tuple(dict.fromkeys(demangle(move.name, move.version) for move in chosen))


def is_standard(name: str) -> bool:
    return bool(_STANDARD.match(name))


def is_facet_id(name: str) -> bool:
    return name.startswith("_ZNSt") and name.endswith("2idE")


def rank(evidence: Evidence, groups: list[Group]) -> list[Suspect]:
    judge = _Judge(evidence)
    return sorted(map(judge.weigh, groups), key=lambda suspect: -suspect.score)


def family(name: str) -> str | None:
    """The C++ class, or the C interface, that a symbol belongs to."""
    match = _FAMILY.match(name)
    if not match or match[3]:
        return match[3] if match else None
    at, words = match.start(2), []
    while number := re.match(r"\d{1,4}", name[at : at + 4]):
        words.append(name[at + number.end() : (at := at + number.end() + int(number[0]))])
    is_member_next = name[at : at + 1] in ("C", "D", "I")  # a constructor, or template arguments
    return "::".join(words if is_member_next else words[:-1]) or None


class _Judge:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._files = evidence, evidence.files
        self._bound = bindings_of(evidence.trial)
        frames = evidence.frames[:TOP_FRAMES]
        self._on_stack = {brief(frame.function) for frame in frames}
        trace = evidence.lazy.trace if evidence.lazy else None
        during = [
            group for group in (trace.bindings if trace else ()) if group.line == evidence.trial.at
        ]
        self._during = during
        self._recent = set(trace.recent if trace and not evidence.trial.exception else ())
        self._active = {frame.file for frame in frames}
        self._active |= {path for g in during if g.late for path in (g.referrer, g.provider)}

    def weigh(self, group: Group) -> Suspect:
        mine = [g for g in self._during if (g.referrer, g.provider) == (group.referrer, group.new)]
        called = rows_in(g.rows for g in mine if g.late)
        addressed = rows_in(g.rows for g in mine)
        stayed = functools.cache(lambda: self._stayed(group))
        abis = functools.cache(
            lambda: {self._files.symbols(p).string_abi for p in (group.old, group.new)}
        )

        def weigh_move(move: Move) -> tuple[float, Sign]:
            if move.old.is_data:
                return _weigh_data(move)
            if move.name.startswith(_ALLOCATION):
                return 0, "none"
            is_called = move.row in called
            score = 4.0 if is_called else 2.0 if move.row in addressed else 0.0
            score += 3 * (is_called and move.row in self._recent)
            if self._on_stack and len(group.moves) < 5000:
                score += 4 * (brief(demangle(move.name)) in self._on_stack)
            if not move.is_inline:
                # The real libstdc++ keeps its interface, so gaining it seldom hurts.
                score += 0 if is_libstdcxx(group.new) else 2
                if family(move.name) in stayed():
                    return score + 3, "split"
            elif _STABLE.match(move.name):
                score -= 3
            elif move.old.size != move.new.size and not is_libstdcxx(group.new):
                # An inline function is meant to be shared, unless the copies are not alike.
                score += 1 + 2 * (len(abis() - {None}) > 1)
                score += min(abs(math.log2((move.old.size + 1) / (move.new.size + 1))), 1) / 4
                score += min(move.old.size / 400, 1.5)  # a small accessor cannot go far wrong
            else:
                score -= 2
            return score, "called" if is_called else "none"

        weighed = sorted(((*weigh_move(move), move) for move in group.moves), key=lambda w: -w[0])
        score, sign, best = weighed[0]
        if score > 0:
            score += math.log10(len(group.moves)) / 2
            score += 1.25 * len({group.referrer, group.new} & self._active)
        other = stayed().get(family(best.name)) if sign == "split" else None
        return Suspect(group, score, sign, tuple(move for *_, move in weighed), other)

    def _stayed(self, group: Group) -> dict[str | None, str]:
        """The families of which the old provider still serves a part."""
        if group.old == group.referrer:
            names = self._files.symbols(group.old).defined.keys()
            kept = sorted(names - self._files.symbols(group.new).defined.keys())
        else:
            rows = rows_in(self._bound.get(group.referrer, {}).get(group.old, ()))
            kept = sorted(Bindings.parse(row)[0] for row in rows)
        return {key: name for name in kept if (key := family(name))}


def _weigh_data(move: Move) -> tuple[float, Sign]:
    differs = move.old.size != move.new.size and move.old.size > 0 and move.new.size > 0
    if move.name.startswith(_TYPE_INFORMATION):  # made to be shared, and can look writable
        return (4, "none") if differs and move.name.startswith("_ZTV") else (0, "none")
    if differs:
        return 11 if move.old.place == WRITABLE else 5.5, "size"  # else often a version string
    if move.old.place == WRITABLE:
        if move.old.type == TLS or is_facet_id(move.name):
            return 7, "writable"
        # Guards, and the standard library's other variables, are the same in every copy.
        return 5 if is_standard(move.name) or move.name.startswith("_ZGV") else 6, "writable"
    return 0.5, "none"
