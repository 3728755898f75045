"""A plan that grows about linearly: each step first, and any three steps in every order.

This is a sequence covering array, built greedily. Steps are numbers here, and a set of them is a
bit mask. An order of such numbers is a row. Every row is taken to end in one more step, `end`, so
that a pair (a, b) is the triple (a, b, end).
"""

import copy
import functools
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from envdoctor.model.workload import Order
from envdoctor.search.records import contains

SAFE_ORDER_TRIES = 40


class Reach(NamedTuple):
    """How much of a plan has been seen to pass."""

    firsts: int  # steps that led an order of all
    pairs: int
    possible_pairs: int
    triples: int
    possible_triples: int


class _Triples:
    """A set of ordered triples (a, b, c), indexed from both ends."""

    def __init__(self, earlier: Sequence[int], pairs_only: bool) -> None:
        """Start with every triple in which each step comes after those in its mask of `earlier`."""
        self.end = size = len(earlier)
        later = [_mask([b for b in range(size) if _has(earlier[b], a)]) for a in range(size)]
        every_step = _mask(range(size))
        self.first = [[0] * size for _ in range(size)]  # [b][c]: every a
        self.last = [[0] * size for _ in range(size)]  # [a][b]: every c
        for one, other in itertools.permutations(range(size), 2):
            if _has(earlier[one], other):
                continue
            thirds = 0 if pairs_only else every_step & ~(1 << one | 1 << other)
            self.first[one][other] = thirds & ~(later[one] | later[other])
            self.last[one][other] = (thirds & ~(earlier[one] | earlier[other])) | (1 << self.end)

    def copy(self) -> "_Triples":
        other = copy.copy(self)
        other.first = [list(masks) for masks in self.first]
        other.last = [list(masks) for masks in self.last]
        return other

    def remove_within(self, row: Sequence[int]) -> None:
        before, after = 0, _mask(row) | 1 << self.end
        for index, a in enumerate(row):
            after &= ~(1 << a)
            rest = after
            for b in row[index + 1 :]:
                rest &= ~(1 << b)
                self.last[a][b] &= ~rest
                self.first[a][b] &= ~before
            before |= 1 << a

    def remove(self, a: int, b: int, c: int) -> None:
        self.last[a][b] &= ~(1 << c)
        if c != self.end:
            self.first[b][c] &= ~(1 << a)

    def paired_within(self, row: Sequence[int]) -> set[int]:
        """Return the steps of the row that make a pair of the set with another."""
        pairs = itertools.combinations(row, 2)
        return {step for a, b in pairs if _has(self.last[a][b], self.end) for step in (a, b)}

    def __iter__(self) -> Iterator[tuple[int, int, int]]:
        """Yield the triples.

        The caller may remove triples meanwhile, and must remove each that it is given.
        """
        for a, masks in enumerate(self.last):
            for b in range(self.end):
                while masks[b]:
                    yield a, b, _lowest(masks[b])

    def count(self) -> tuple[int, int]:
        """Return the pairs, and the other triples."""
        pairs = sum(_has(mask, self.end) for masks in self.last for mask in masks)
        return pairs, sum(mask.bit_count() for masks in self.first for mask in masks)


class Covering:
    def __init__(
        self,
        steps: Order,
        needs: Mapping[str, Order],
        follows: Mapping[str, Order],
        pairs_only: bool = False,
    ) -> None:
        """Start with nothing covered.

        A step comes only after those that it `needs`, and where it can, those it `follows`.
        """
        self._steps, self._needs, self._pairs_only = steps, needs, pairs_only
        self._number = {step: index for index, step in enumerate(steps)}
        self._before: list[list[int]] = [[] for _ in steps]
        self._earlier = [0] * len(steps)  # the same, with those before them, as masks
        for index, step in enumerate(steps):
            for other in self._numbers((*needs.get(step, ()), *follows.get(step, ()))):
                self._put_before(other, index)
        self._firsts = [] if pairs_only else list(range(len(steps)))  # yet to lead an order

    @functools.cached_property
    def _wanted(self) -> _Triples:
        return _Triples(self._earlier, self._pairs_only)

    @property
    def reach(self) -> Reach:
        pairs, triples = _Triples(self._earlier, self._pairs_only).count()
        pairs_left, triples_left = self._wanted.count()
        firsts = len(self._steps) - len(self._firsts)
        return Reach(firsts, pairs - pairs_left, pairs, triples - triples_left, triples)

    def record(self, asked: Order, happened: Order, whole: bool = True) -> None:
        """Count an order that passed. A step has been first only if it led all that can follow."""
        self._wanted.remove_within(self._numbers(happened))
        if whole:
            self._firsts = [step for step in self._firsts if not self._leads(step, asked)]

    def plan(self, forbidden: Sequence[Order], trimmed: bool = False) -> Iterator[Order]:
        """Yield orders that cover the rest if all pass, none of which holds a `forbidden` sequence.

        A `trimmed` order goes without the steps that give it no new pair.
        """
        wanted, bans = self._wanted.copy(), self._bans(forbidden)
        shuffler = random.Random(0)
        for step in list(self._firsts):
            seed = self._closure([step])
            if _allowed(seed, bans):
                row = self._fill(seed, len(seed), bans, wanted, shuffler)
                wanted.remove_within(row)
                yield tuple(dict.fromkeys((*self._with_needs(step), *self._names(row))))
        for triple in wanted:
            wanted.remove(*triple)
            chosen = [step for step in triple if step != wanted.end]
            if seed := self._seed_for(chosen, bans):
                row = self._fill(seed, 0, bans, wanted, shuffler)
                if trimmed:
                    row = self._only(row, {*chosen, *wanted.paired_within(row)})
                wanted.remove_within(row)
                yield self._names(row)

    def complete_order(self, forbidden: Sequence[Order]) -> Order | None:
        """Return all the steps with no forbidden sequence, staying close to the order given."""
        bans, shuffler = self._bans(forbidden), random.Random(0)
        queue = list(range(len(self._steps)))
        for _ in range(SAFE_ORDER_TRIES):
            row: list[int] = []
            for step in self._closure(queue):
                if places := self._places(row, step, 0, bans):
                    row.insert(places[-1], step)
            if len(row) == len(queue):
                return self._names(row)
            shuffler.shuffle(queue)
        return None

    def _seed_for(self, chosen: list[int], bans: list[list[int]]) -> list[int]:
        """Return a short row that has the chosen steps in their order. Empty if none is allowed."""
        closure = self._closure(chosen)
        others = [step for step in closure if step not in chosen]
        for seed in (closure, self._closure([*others, *chosen])):
            if contains(seed, chosen) and _allowed(seed, bans):
                return seed
        return []

    def _put_before(self, other: int, step: int) -> None:
        is_cycle = other == step or _has(self._earlier[other], step)
        if is_cycle or _has(self._earlier[step], other):
            return
        self._before[step].append(other)
        added = self._earlier[other] | 1 << other
        for other, mask in enumerate(self._earlier):
            if other == step or _has(mask, step):
                self._earlier[other] |= added

    def _only(self, row: list[int], steps: set[int]) -> list[int]:
        kept = {needed for step in steps for needed in self._numbers(self._with_needs(step))}
        return [step for step in row if step in kept]

    def _fill(
        self,
        seed: list[int],
        locked: int,
        bans: list[list[int]],
        wanted: _Triples,
        shuffler: random.Random,
    ) -> list[int]:
        """Put each other step where it covers most, but after the first `locked` of the seed.

        A step that fits nowhere is left out.
        """
        row, queue = list(seed), list(range(len(self._steps)))
        shuffler.shuffle(queue)
        for step in self._closure(queue):
            if step not in row and (places := self._places(row, step, locked, bans)):
                gains = _gains(row, step, wanted)
                row.insert(max(places, key=lambda place: gains[place]), step)
        return row

    def _places(self, row: list[int], step: int, locked: int, bans: list[list[int]]) -> list[int]:
        """Return the indexes at which the step may be inserted."""
        if not all(other in row for other in self._before[step]):
            return []
        start = max([locked, *(row.index(other) + 1 for other in self._before[step])])
        own = [ban for ban in bans if step in ban]
        return [
            place
            for place in range(start, len(row) + 1)
            if not own or _allowed([*row[:place], step, *row[place:]], own)
        ]

    def _closure(self, steps: Sequence[int]) -> list[int]:
        """Return the steps in order, each after all that must come before it."""
        ordered: dict[int, None] = {}

        def add(step: int) -> None:
            if step not in ordered:
                for other in self._before[step]:
                    add(other)
                ordered[step] = None

        for step in steps:
            add(step)
        return list(ordered)

    def _leads(self, step: int, order: Order) -> bool:
        start = self._with_needs(step)
        return order[: len(start)] == start

    def _with_needs(self, step: int) -> Order:
        return (*self._needs.get(self._steps[step], ()), self._steps[step])

    def _bans(self, forbidden: Sequence[Order]) -> list[list[int]]:
        return [self._numbers(ban) for ban in forbidden if set(ban) <= self._number.keys()]

    def _numbers(self, lines: Sequence[str]) -> list[int]:
        return [self._number[line] for line in lines if line in self._number]

    def _names(self, row: Sequence[int]) -> Order:
        return tuple(self._steps[step] for step in row)


def _gains(row: list[int], step: int, wanted: _Triples) -> list[int]:
    """Return how many more wanted triples each place gives than the first."""
    first, last = wanted.first, wanted.last
    gains, before, after = [0], 0, _mask(row) | 1 << wanted.end
    for other in row:
        after &= ~(1 << other)
        won = (first[other][step] & before).bit_count() + (last[other][step] & after).bit_count()
        lost = (first[step][other] & before).bit_count() + (last[step][other] & after).bit_count()
        gains.append(gains[-1] + won - lost)
        before |= 1 << other
    return gains


def _allowed(row: Sequence[int], bans: Sequence[Sequence[int]]) -> bool:
    return not any(contains(row, ban) for ban in bans)


def _mask(steps: Sequence[int]) -> int:
    return sum(1 << step for step in steps)


def _has(mask: int, step: int) -> bool:
    return bool(mask & (1 << step))


def _lowest(mask: int) -> int:
    return (mask & -mask).bit_length() - 1
