"""The evidence together with what every mechanism wants derived from it, each worked out once."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf.records import UNIQUE
from envdoctor.evidence import messages
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import is_libstdcxx
from envdoctor.evidence.moves import Group, find_moves
from envdoctor.evidence.shadows import Shadow, find_shadows
from envdoctor.evidence.suspects import Suspect, is_facet_id, rank

MOST_SUSPECTS = 12


@dataclass(frozen=True)
class Case(Evidence):
    @functools.cached_property
    def shadows(self) -> list[Shadow]:
        return list(find_shadows(self))

    @functools.cached_property
    def moves(self) -> list[Group]:
        return find_moves(self, self.shadows)

    @functools.cached_property
    def suspects(self) -> list[Suspect]:
        return rank(self, self.moves)[:MOST_SUSPECTS]

    @property
    def differences(self) -> set[tuple[str, ...]]:
        moved = {(group.referrer, group.old, group.new) for group in self.moves}
        return {*moved, *((shadow.displaced, shadow.winner) for shadow in self.shadows)}

    @functools.cached_property
    def unresolved(self) -> messages.Unresolved | None:
        return None if self.trial.passed else messages.unresolved(self.text)

    def suspects_for(self, mechanism: str) -> Iterator[Suspect]:
        return (suspect for suspect in self.suspects if self._mechanism(suspect) == mechanism)

    def has_cxx_runtime(self, path: str) -> bool:
        """Whether a file holds compiled parts of libstdc++, beyond the templates that all do."""
        own = self.files.symbols(path).standard
        parts = ("_ZNSt6locale", "_ZNSt8ios_base4Init")
        return sum(map(is_facet_id, own)) >= 12 or any(name.startswith(parts) for name in own)

    def _mechanism(self, suspect: Suspect) -> str:
        group, best = suspect.group, suspect.best
        pair = (group.old, group.new)
        is_compiled_part = best.old.is_data or not best.is_inline
        if (
            suspect.is_standard
            and is_compiled_part
            and (any(map(is_libstdcxx, pair)) or all(map(self.has_cxx_runtime, pair)))
        ):
            return "cxx-runtime-clash"
        is_unique = best.new.binding == UNIQUE and best.old.binding == UNIQUE
        return "unique-symbol" if is_unique else "symbol-interposition"
