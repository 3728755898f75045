"""The one walk of a directed graph."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def walk(starts: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """Return the starts, and every node that a path leads to from one of them."""
    found = set(starts)
    queue = list(found)
    while queue:
        new = set(successors(queue.pop())) - found
        found |= new
        queue += new
    return found


def reachable(starts: Iterable[Node], edges: Mapping[Node, Iterable[Node]]) -> set[Node]:
    """Return what `walk` does, for a graph that is given as a table."""
    return walk(starts, lambda node: edges.get(node, ()))


def leading_to(ends: Iterable[Node], edges: Mapping[Node, Iterable[Node]]) -> set[Node]:
    """Return the ends, and every node from which a path leads to one of them."""
    reverse: dict[Node, list[Node]] = {}
    for node, successors in edges.items():
        for successor in successors:
            reverse.setdefault(successor, []).append(node)
    return reachable(ends, reverse)
