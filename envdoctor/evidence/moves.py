"""References that one library served in a line's own run, and another in the order."""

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
    row: bytes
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
        """Code from a header, of which every user has a copy. Some linkers drop the weak mark."""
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


_Found = tuple[str, str, str, bytes]  # referrer, old provider, new provider, row


def find_moves(observation: Observation, shadows: Sequence[Shadow]) -> list[Group]:
    files, bound = observation.files, bindings_of(observation.run)
    # Where a whole file was displaced, that is the cause, and its symbols only follow from it.
    displaced = {shadow.displaced for shadow in shadows}
    groups: dict[tuple[str, str, str], tuple[int, dict[str, Move]]] = {}
    for line, twin in observation.twins_that_ran():
        if bound:
            found = _observed(observation, bound, twin)
        else:
            found = _predicted(observation, twin, line)
        for referrer, old, new, row in found:
            if old in displaced or old == new:
                continue
            name, version = Bindings.parse(row)
            before, after = files.symbols(old).definition(name), files.symbols(new).definition(name)
            if before and after:
                moves = groups.setdefault((referrer, old, new), (line, {}))[1]
                moves[name] = Move(row, version, before, after)
    return [
        Group(*key, line, tuple(moves[name] for name in sorted(moves)))
        for key, (line, moves) in sorted(groups.items())
    ]


def _observed(
    observation: Observation, bound: dict[str, dict[str, list[bytes]]], twin: Run
) -> Iterator[_Found]:
    own = bindings_of(twin)
    for referrer, loaded in twin.libraries.items():
        if loaded == STARTUP:
            continue
        before = own.get(referrer, {})
        home: dict[bytes, str] | None = None
        for new, blobs in bound.get(referrer, {}).items():
            if blobs == before.get(new) or twin.libraries.get(new) == STARTUP:
                continue
            if rows := rows_in(blobs) - rows_in(before.get(new, ())):
                home = home or {row: old for old in before for row in rows_in(before[old])}
                yield from ((referrer, home.get(row, referrer), new, row) for row in rows)


def _predicted(observation: Observation, twin: Run, line: int) -> Iterator[_Found]:
    """Where the loader logs no bindings: what its rules imply, from the files alone."""
    files, own = observation.files, twin.libraries
    earlier = [path for path, at in observation.libraries.items() if 0 <= at < line]
    offered: dict[str, str] = {}
    for path in reversed(earlier):
        table = files.symbols(path)
        offered |= dict.fromkeys(table.unique, path)
        if path in observation.run.global_scope:
            offered |= dict.fromkeys(table.defined, path)
    for referrer in own:
        if observation.libraries.get(referrer) == line:
            table = files.symbols(referrer)
            for name in offered.keys() & table.names:
                definition = table.definition(name)
                is_unique = definition and definition.binding == UNIQUE
                if is_unique or offered[name] in observation.run.global_scope:
                    homes = (path for path in own if name in files.symbols(path).defined)
                    old = referrer if definition else next(homes, referrer)
                    yield referrer, old, offered[name], name.encode() + b"'"
