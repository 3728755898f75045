"""Rank the moved references by their signs.

A healthy order moves hundreds, so a count says nothing. The weights were fitted to real failures.
They decide what is tried first, and experiments decide what is reported.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf import mangling
from envdoctor.elf.names import demangle, short_symbol
from envdoctor.elf.records import GLOBAL, TLS, WRITABLE
from envdoctor.evidence.files import is_libstdcxx
from envdoctor.evidence.moves import Group, Move
from envdoctor.evidence.observation import Observation, bindings_of, rows_in
from envdoctor.model.hypothesis import Sign
from envdoctor.model.trial import Bindings

# Of data. One of these applies at most.
WRITABLE_OF_ANOTHER_SIZE = Sign("writable data of another size", 11)
CONSTANT_OF_ANOTHER_SIZE = Sign("a constant of another size, often a version string", 5.5)
THREAD_LOCAL = Sign("a thread-local variable", 7)
FACET_ID = Sign("the id of a locale facet", 7)
VARIABLE = Sign("a writable variable", 6)
ROUTINE_VARIABLE = Sign("a guard or standard variable, which is alike in every copy", 5)
VTABLE_OF_ANOTHER_SIZE = Sign("a vtable of another size", 4)
CONSTANT = Sign("a constant", 0.5)

# Of functions.
CALLED = Sign("the failing line called it", 4)
ADDRESS_TAKEN = Sign("the failing line took its address", 2)
CALLED_LAST = Sign("it was among the last calls before the crash", 3)
ON_THE_STACK = Sign("it is on the stack", 4)
REPLACED_CODE = Sign("another library's own code replaces it", 2)
SPLIT_INTERFACE = Sign("the rest of its class or interface stayed behind", 3)
UNLIKE_COPIES = Sign("its inline copies differ in size", 1)
OTHER_STRING_ABI = Sign("the copies were built with different string layouts", 2)
LIKE_COPIES = Sign("it is inline, and meant to be shared", -2)
STABLE_CONTAINER = Sign("it belongs to a container whose layout never changes", -3)
TWO_ALLOCATORS = Sign("it is `new` or `delete`, and only one side has an allocator of its own", 6)
DAMAGED_HEAP = Sign("the C library was handed memory that it had not given out", 6)

# Of a whole group.
ACTIVE_LIBRARY = Sign("one of the two libraries was running", 1.25)

SIZE_SIGNS = (WRITABLE_OF_ANOTHER_SIZE, CONSTANT_OF_ANOTHER_SIZE)
VARIABLE_SIGNS = (THREAD_LOCAL, FACET_ID, VARIABLE, ROUTINE_VARIABLE)

TOP_FRAMES = 8
MOST_MOVES_DEMANGLED = 5000  # to compare with the stack; more would take seconds
LARGE_FUNCTION_BYTES = 600  # a small accessor cannot go far wrong
PLAIN_DELETE_BYTES = 32  # one that only calls free() has 5 to 16
# A finding's first ten symbols must hold the one that matters, be it data or a function. So they
# are shared between those of the best symbol's kind and those of the other.
LEADING_ALIKE = 6
LEADING_UNLIKE = 4
MOST_ALIKE = 16


@dataclass(frozen=True)
class Suspect:
    group: Group
    signs: tuple[Sign, ...]  # those of its best move, and its own
    ranked: tuple[Move, ...]  # best first
    scores: tuple[float, ...]  # of each of those
    stayed: str | None  # for a split interface, a symbol that the old provider still serves

    @property
    def score(self) -> float:
        return _total(self.signs)

    @property
    def best(self) -> Move:
        return self.ranked[0]

    @property
    def displaces_own_symbols(self) -> bool:
        """Return whether a library's own symbols have moved.

        What comes from headers or from libstdc++ moves in every healthy process.
        """
        if is_libstdcxx(self.group.new) or is_libstdcxx(self.group.referrer):
            return False
        return any(move.old.binding == GLOBAL and _is_own(move) for move in self.ranked)

    def has(self, *signs: Sign) -> bool:
        return any(sign in self.signs for sign in signs)

    @property
    def symbols(self) -> tuple[str, ...]:
        """Return the best data and the best functions.

        They are ranked apart, since a hundred of one kind would hide the other.
        """
        alike = [move for move in self.ranked if move.old.is_data == self.best.old.is_data]
        unlike = [move for move in self.ranked if move.old.is_data != self.best.old.is_data]
        chosen = [
            *alike[:LEADING_ALIKE],
            *unlike[:LEADING_UNLIKE],
            *alike[LEADING_ALIKE:MOST_ALIKE],
        ]
        return tuple(dict.fromkeys(move.display_name for move in chosen))


def rank_suspects(observation: Observation, groups: list[Group]) -> list[Suspect]:
    activity = _Activity(observation)
    suspects = (_GroupSigns(group, activity).suspect() for group in groups)
    return sorted(suspects, key=lambda suspect: -suspect.score)


def _is_own(move: Move) -> bool:
    if move.old.is_data:
        return _sign_of_data(move) in (*SIZE_SIGNS, *VARIABLE_SIGNS)
    return not move.is_inline and not mangling.is_allocation(move.name)


def _total(signs: tuple[Sign, ...]) -> float:
    return sum(sign.weight for sign in signs)


class _Activity:
    """What the failing line was doing, as far as its stack and its lazily bound run show."""

    def __init__(self, observation: Observation) -> None:
        run, lazy, frames = observation.run, observation.lazy, observation.frames[:TOP_FRAMES]
        self.files, self.has_damaged_heap = observation.files, observation.has_damaged_heap
        self.bound = bindings_of(run)
        self.on_stack = {short_symbol(frame.function) for frame in frames}
        self.bindings: list[Bindings] = []
        self.last_calls: set[bytes] = set()
        if lazy and lazy.trace:
            self.bindings = [group for group in lazy.bindings if group.line == run.at]
            if not run.exception:
                self.last_calls = set(lazy.trace.recent)
        calls = [group for group in self.bindings if group.late]
        self.libraries = {frame.file for frame in frames}
        self.libraries |= {path for group in calls for path in (group.referrer, group.provider)}


class _GroupSigns:
    def __init__(self, group: Group, activity: _Activity) -> None:
        self._group, self._activity, self._files = group, activity, activity.files
        pair = (group.referrer, group.new)
        own = [
            bindings
            for bindings in activity.bindings
            if (bindings.referrer, bindings.provider) == pair
        ]
        self._called = rows_in(bindings.rows for bindings in own if bindings.late)
        self._addressed = rows_in(bindings.rows for bindings in own)

    def suspect(self) -> Suspect:
        group = self._group
        weighed = [(tuple(self._of_move(move)), move) for move in group.moves]
        weighed.sort(key=lambda pair: -_total(pair[0]))
        signs, best = weighed[0]
        of_group: tuple[Sign, ...] = ()
        if _total(signs) > 0:
            of_group = tuple(self._of_group())
        stayed = None
        if SPLIT_INTERFACE in signs:
            stayed = self._stayed[mangling.family(best.name)]
        ranked = tuple(move for _, move in weighed)
        scores = tuple(_total(own) + _total(of_group) for own, _ in weighed)
        return Suspect(group, (*signs, *of_group), ranked, scores, stayed)

    def _of_group(self) -> Iterator[Sign]:
        group = self._group
        yield Sign("many symbols moved", math.log10(len(group.moves)) / 2)
        for path in {group.referrer, group.new}:
            if path in self._activity.libraries:
                yield ACTIVE_LIBRARY

    def _of_move(self, move: Move) -> Iterator[Sign]:
        if move.old.is_data:
            if sign := _sign_of_data(move):
                yield sign
        elif not mangling.is_allocation(move.name):
            yield from self._of_use(move)
            yield from self._of_code(move)
        elif self._has_own_allocator(self._group.old) != self._has_own_allocator(self._group.new):
            yield TWO_ALLOCATORS
            if self._activity.has_damaged_heap:
                yield DAMAGED_HEAP

    def _has_own_allocator(self, path: str) -> bool:
        delete = self._files.symbols(path).definition(mangling.OPERATOR_DELETE)
        return bool(delete and delete.size > PLAIN_DELETE_BYTES)

    def _of_use(self, move: Move) -> Iterator[Sign]:
        if move.row in self._called:
            yield CALLED
            if move.row in self._activity.last_calls:
                yield CALLED_LAST
        elif move.row in self._addressed:
            yield ADDRESS_TAKEN
        on_stack = self._activity.on_stack
        is_affordable = len(self._group.moves) < MOST_MOVES_DEMANGLED
        if on_stack and is_affordable and short_symbol(demangle(move.name)) in on_stack:
            yield ON_THE_STACK

    def _of_code(self, move: Move) -> Iterator[Sign]:
        # The real libstdc++ keeps its interface, so gaining it seldom hurts.
        gains_libstdcxx = is_libstdcxx(self._group.new)
        if not move.is_inline:
            if not gains_libstdcxx:
                yield REPLACED_CODE
            if mangling.family(move.name) in self._stayed:
                yield SPLIT_INTERFACE
        elif mangling.is_stable_container(move.name):
            yield STABLE_CONTAINER
        elif move.old.size == move.new.size or gains_libstdcxx:
            yield LIKE_COPIES
        else:
            yield UNLIKE_COPIES
            doublings = abs(math.log2((move.old.size + 1) / (move.new.size + 1)))
            yield Sign("the sizes are far apart", min(doublings, 1) / 4)
            yield Sign("it is large", 1.5 * min(move.old.size / LARGE_FUNCTION_BYTES, 1))
            if self._string_abis_differ:
                yield OTHER_STRING_ABI

    @functools.cached_property
    def _string_abis_differ(self) -> bool:
        return self._files.string_abis_differ(self._group.old, self._group.new)

    @functools.cached_property
    def _stayed(self) -> dict[str | None, str]:
        """Return one symbol of each family that the old provider still serves in part."""
        group, files = self._group, self._files
        if group.old == group.referrer:
            names = files.symbols(group.old).defined.keys()
            kept = sorted(names - files.symbols(group.new).defined.keys())
        else:
            rows = rows_in(self._activity.bound.get(group.referrer, {}).get(group.old, ()))
            kept = sorted(Bindings.parse(row)[0] for row in rows)
        return {key: name for name in kept if (key := mangling.family(name))}


def _sign_of_data(move: Move) -> Sign | None:
    old, new = move.old, move.new
    differs = old.size != new.size and old.size > 0 and new.size > 0
    if mangling.is_type_information(move.name):  # made to be shared, though it can look writable
        if differs and mangling.is_vtable(move.name):
            return VTABLE_OF_ANOTHER_SIZE
        return None
    if old.place != WRITABLE:
        return CONSTANT_OF_ANOTHER_SIZE if differs else CONSTANT
    if differs:
        return WRITABLE_OF_ANOTHER_SIZE
    if old.type == TLS:
        return THREAD_LOCAL
    if mangling.is_facet_id(move.name):
        return FACET_ID
    if mangling.is_standard(move.name) or mangling.is_guard(move.name):
        return ROUTINE_VARIABLE
    return VARIABLE
