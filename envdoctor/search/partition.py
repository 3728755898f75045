"""Split lines over several processes, so that no process holds all of a failure."""

from collections.abc import Iterable, Sequence

from envdoctor.model.workload import Order
from envdoctor.search.records import Failure
from envdoctor.search.state import Knowledge


def partition(lines: Order, failures: Sequence[Failure], known: Knowledge) -> list[Order]:
    problem = known.problem

    def steps_loaded(part: Iterable[str]) -> set[str]:
        """Return the steps that these lines bring into a process."""
        return {problem.owner(line) for line in known.unfold(tuple(part))}

    clashes = [{problem.owner(line) for line in failure.pattern} for failure in failures]

    def has_clash(steps: set[str]) -> bool:
        return any(clash <= steps for clash in clashes)

    parts: list[set[str]] = []
    # The user's exercises go first, and each takes along the steps that it imports.
    for line in sorted(lines, key=lambda line: line not in problem.checks):
        own = set(problem.alone(line))
        loaded = steps_loaded(problem.alone(line))
        if line in problem.checks:
            own.update(known.unfold((line,)))
        fitting = [part for part in parts if not has_clash(loaded | steps_loaded(part))]
        if fitting:
            # An exercise joins its own step, and any other line the part that it shares most with.
            best = max(fitting, key=lambda part: (problem.owner(line) in part, len(loaded & part)))
            best.update(own)
        else:
            parts.append(own)
    return [tuple(line for line in lines if line in part) for part in parts]
