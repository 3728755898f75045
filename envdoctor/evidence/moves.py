"""References that one library served in a line's own run, and another in the order."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from envdoctor.elf.names import demangle
from envdoctor.elf.records import UNIQUE, WEAK, Symbol
from envdoctor.evidence.observation import Observation, bindings_of, rows_in
from envdoctor.evidence.shadows import Shadow
from envdoctor.model.hypothesis import Moved
from envdoctor.model.trial import STARTUP, Bindings, Run


@dataclass(frozen=True)
class Move:
    row: bytes  # the binding, as the loader's trace has it
    version: str  # that the reference asked for
    old: Symbol
    new: Symbol

    @property
    def name(self) -> str:
        return self.new.name

    @property
    def display_name(self) -> str:
        return demangle(self.name, self.version)

    @property
    def is_inline(self) -> bool:
        """Return whether it is code from a header, of which every user has a copy.

        Some linkers drop the weak mark.
        """
        return self.old.binding == WEAK or "<" in demangle(self.name).partition("(")[0]


@dataclass(frozen=True)
class Group:
    """The moves with one referrer, one old provider and one new."""

    referrer: str
    old: str
    new: str
    line: int  # in whose own run it was `old`
    moves: tuple[Move, ...]

    @property
    def difference(self) -> Moved:
        return Moved(self.referrer, self.old, self.new)

    def only(self, names: Collection[str]) -> "Group":
        return replace(self, moves=tuple(move for move in self.moves if move.name in names))


_Libraries = tuple[str, str, str]  # referrer, old provider, new provider
_Found = tuple[str, str, str, bytes]  # those three, and the row


def trace_row(symbol: str) -> bytes:
    """Return the symbol as the loader's trace has it, closed with a quote."""
    return symbol.encode() + b"'"


def find_moves(observation: Observation, shadows: Sequence[Shadow]) -> list[Group]:
    files, bound = observation.files, bindings_of(observation.run)
    # Where a whole file was displaced, that is the cause, and its symbols only follow from it.
    displaced = {shadow.displaced for shadow in shadows}
    first_lines: dict[_Libraries, int] = {}
    moves: dict[_Libraries, dict[str, Move]] = defaultdict(dict)
    for line, twin in observation.twins_that_ran():
        found = _observed(bound, twin) if bound else _predicted(observation, twin, line)
        for referrer, old, new, row in found:
            if old in displaced or old == new:
                continue
            name, version = Bindings.parse(row)
            before, after = files.symbols(old).definition(name), files.symbols(new).definition(name)
            if before and after:
                first_lines.setdefault((referrer, old, new), line)
                moves[referrer, old, new][name] = Move(row, version, before, after)
    return [
        Group(*libraries, first_lines[libraries], tuple(by_name[name] for name in sorted(by_name)))
        for libraries, by_name in sorted(moves.items())
    ]


def _observed(bound: dict[str, dict[str, list[bytes]]], twin: Run) -> Iterator[_Found]:
    """Yield the rows that a library serves in the order, and did not serve in the twin."""
    bound_alone = bindings_of(twin)
    for referrer, loaded_at in twin.libraries.items():
        if loaded_at == STARTUP:
            continue
        before = bound_alone.get(referrer, {})
        old_providers: dict[bytes, str] = {}  # it is large, so it is filled only once a row moves
        for new, blobs in bound.get(referrer, {}).items():
            if blobs == before.get(new) or twin.libraries.get(new) == STARTUP:
                continue
            moved = rows_in(blobs) - rows_in(before.get(new, ()))
            if moved and not old_providers:
                old_providers = {row: old for old in before for row in rows_in(before[old])}
            for row in moved:
                # A trace leaves out the references that a library serves itself.
                yield referrer, old_providers.get(row, referrer), new, row


def _predicted(observation: Observation, twin: Run, line: int) -> Iterator[_Found]:
    """Yield the moves that the loader's rules imply, for where it logs no bindings."""
    files, offered = observation.files, _offered_before(observation, line)
    for referrer in twin.libraries:
        if observation.libraries.get(referrer) != line:
            continue
        table = files.symbols(referrer)
        for name in offered.keys() & table.names:
            definition = table.definition(name)
            is_unique = definition and definition.binding == UNIQUE
            if not is_unique and offered[name] not in observation.run.global_scope:
                continue
            definers = (path for path in twin.libraries if name in files.symbols(path).defined)
            old = referrer if definition else next(definers, referrer)
            yield referrer, old, offered[name], trace_row(name)


def _offered_before(observation: Observation, line: int) -> dict[str, str]:
    """Return the first provider of each symbol that earlier lines have made global."""
    earlier = [path for path, at in observation.libraries.items() if STARTUP < at < line]
    offered: dict[str, str] = {}
    for path in reversed(earlier):
        table = observation.files.symbols(path)
        offered |= dict.fromkeys(table.unique, path)
        if path in observation.run.global_scope:
            offered |= dict.fromkeys(table.defined, path)
    return offered
