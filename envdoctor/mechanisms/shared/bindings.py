"""What the three mechanisms in which a symbol moves have in common."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from envdoctor.elf import mangling
from envdoctor.elf.names import demangle, short_symbol
from envdoctor.elf.records import UNIQUE
from envdoctor.english import listed, plural
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files, is_libstdcxx
from envdoctor.evidence.suspects import SIZE_SIGNS, TWO_ALLOCATORS, VARIABLE_SIGNS, Suspect
from envdoctor.mechanisms.shared.phrases import branch
from envdoctor.model.change import Change
from envdoctor.model.hypothesis import Concern, Description, Hypothesis, Mechanism, Proof

FACETS_OF_A_RUNTIME = 12  # a library that only uses streams exports a few facet ids too
_RUNTIME_PARTS = ("_ZNSt6locale", "_ZNSt8ios_base4Init")


class Kind(Enum):
    CXX_RUNTIME = auto()
    UNIQUE = auto()
    ORDINARY = auto()


def suspects_of(evidence: Evidence, kind: Kind) -> Iterator[Suspect]:
    return (suspect for suspect in evidence.suspects if _kind(suspect, evidence) is kind)


def has_cxx_runtime(files: Files, path: str) -> bool:
    """Return whether a file holds compiled parts of libstdc++, beyond the usual templates."""
    own = files.symbols(path).standard
    has_facets = sum(map(mangling.is_facet_id, own)) >= FACETS_OF_A_RUNTIME
    return has_facets or any(name.startswith(_RUNTIME_PARTS) for name in own)


@dataclass(frozen=True)
class MovedSymbols:
    """The facts of a moved binding. Each mechanism adds its own wording."""

    evidence: Evidence
    suspect: Suspect
    culprit: str  # the library whose build should change

    def describe(self, proof: Proof | None) -> Description:
        raise NotImplementedError

    def hypothesis(
        self, mechanism: Mechanism, changes: Iterable[Change], is_harmful: bool
    ) -> Hypothesis:
        group, files = self.suspect.group, self.evidence.files
        return Hypothesis(
            mechanism,
            self,
            self.suspect.signs,
            tuple(changes),
            involved=self._involved_names(),
            libraries=(self.culprit, group.referrer, group.new, group.old, *self._siblings()),
            symbols=self.suspect.symbols,
            blame=files.package_of(self.culprit),
            difference=group.difference,
            concern=Concern.HARMFUL if is_harmful else self._lesser_concern(),
        )

    @property
    def symbol(self) -> str:
        return short_symbol(demangle(self.suspect.best.name))

    @property
    def others(self) -> str:
        """Return the words on the other symbols, which follow the best one's name."""
        if count := len(self.suspect.ranked) - 1:
            if self.evidence.guilty:
                return f" (and {plural(count, 'other symbol')})"
            return f" (the likeliest of {count + 1:,} symbols)"
        return ""

    @property
    def in_place_of(self) -> str:
        group = self.suspect.group
        if group.old == group.referrer:
            return "its own"
        return f"the one in {self.evidence.files.describe(group.old)}"

    @property
    def why_it_breaks(self) -> str:
        suspect, files = self.suspect, self.evidence.files
        group, best = suspect.group, suspect.best
        if suspect.has(*SIZE_SIGNS):
            return (
                f"It is {best.old.size} bytes in one library and {best.new.size} in the other, so "
                "using it reads or overwrites the memory beside it."
            )
        if suspect.has(TWO_ALLOCATORS):
            return (
                "The two manage memory in different ways, so what one has allocated can be freed "
                "by the other."
            )
        if suspect.has(*VARIABLE_SIGNS):
            return "Two separate builds now share one variable, which either may change or free."
        if suspect.stayed:
            return (
                f"But `{short_symbol(demangle(suspect.stayed))}` still comes from "
                f"{self._old_provider('its own code')}, so two implementations work on the same "
                "data."
            )
        if files.string_abis_differ(group.old, group.new):
            return "The two were built separately, with different layouts of C++ strings."
        return "The two were built separately, and need not agree."

    @property
    def chain(self) -> tuple[tuple[str, ...], ...]:
        evidence, group = self.evidence, self.suspect.group
        offer = f"offers {self.symbol}"
        if group.new in evidence.run.global_scope:
            offer += " to every library"
        provider = evidence.files.describe(group.new)
        taking = f"gets {self.symbol} from {provider}, not {self._old_provider('its own')}"
        return (
            branch(evidence, group.new, offer),
            branch(evidence, group.referrer, taking, line=group.line),
        )

    @property
    def involved(self) -> str:
        return listed(list(dict.fromkeys(self._involved_names())))

    def _involved_names(self) -> tuple[str, ...]:
        """Return the owners of the two libraries.

        Which C++ library happens to meet a private runtime varies, so libstdc++ is left out.
        """
        group, files = self.suspect.group, self.evidence.files
        paths = (path for path in (group.referrer, group.new) if not is_libstdcxx(path))
        return tuple(map(files.who, paths))

    def _old_provider(self, if_itself: str) -> str:
        group = self.suspect.group
        if group.old == group.referrer:
            return if_itself
        return self.evidence.files.describe(group.old)

    def _siblings(self) -> Iterator[str]:
        """Yield other libraries of the same two packages, between which symbols moved too."""
        who, own = self.evidence.files.who, self.suspect.group
        for other in self.evidence.suspects:
            pair = (other.group.new, other.group.referrer)
            if other.score > 0 and set(map(who, pair)) == {who(own.new), who(own.referrer)}:
                yield from pair

    def _lesser_concern(self) -> Concern:
        if self.suspect.displaces_own_symbols:
            return Concern.DISPLACED
        return Concern.ROUTINE


def _kind(suspect: Suspect, evidence: Evidence) -> Kind:
    if not suspect.has(TWO_ALLOCATORS) and _is_libstdcxx_symbol(suspect, evidence):
        return Kind.CXX_RUNTIME
    if suspect.best.new.binding == suspect.best.old.binding == UNIQUE:
        return Kind.UNIQUE
    return Kind.ORDINARY


def _is_libstdcxx_symbol(suspect: Suspect, evidence: Evidence) -> bool:
    """Return whether the best symbol is part of libstdc++ itself.

    Every C++ library has standard templates of its own, so the name alone does not tell.
    """
    best, providers = suspect.best, (suspect.group.old, suspect.group.new)
    is_exported_by_it = any(map(is_libstdcxx, providers))
    is_standard = mangling.is_standard(best.name)
    is_compiled_function = not best.old.is_data and not best.is_inline
    if evidence.guilty and (is_exported_by_it or (is_standard and is_compiled_function)):
        return True
    if not is_standard or not (best.old.is_data or is_compiled_function):
        return False
    return is_exported_by_it or all(has_cxx_runtime(evidence.files, path) for path in providers)
