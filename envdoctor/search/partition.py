"""Split lines over several processes, so that no process holds all of a failure."""

from collections.abc import Iterable, Sequence

from envdoctor.model.workload import Order
from envdoctor.search.knowledge import Knowledge
from envdoctor.search.model import Failure


def partition(lines: Order, failures: Sequence[Failure], known: Knowledge) -> list[Order]:
    problem = known.problem

    def owner(line: str) -> str:
        return problem.exercises.get(line, line)

    def reach(part: Iterable[str]) -> set[str]:
        """The steps that these lines bring into a process."""
        return set(map(owner, known.unfold(tuple(part))))

    clashes = [set(map(owner, failure.pattern)) for failure in failures]
    parts: list[set[str]] = []
    # The user's exercises go first, and each takes along the steps that it imports.
    for line in sorted(lines, key=lambda line: line not in problem.checks):
        own, wanted = set(problem.alone(line)), reach(problem.alone(line))
        if line in problem.checks:
            own.update(known.unfold((line,)))
        fitting = [p for p in parts if not any(clash <= wanted | reach(p) for clash in clashes)]
        if fitting:
            max(fitting, key=lambda part: (owner(line) in part, len(wanted & part))).update(own)
        else:
            parts.append(own)
    return [tuple(line for line in lines if line in part) for part in parts]
