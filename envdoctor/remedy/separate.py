"""The last resort: run the packages that collide in different processes."""

from collections.abc import Callable, Sequence

from envdoctor.remedy.change import Change, Rank
from envdoctor.search.model import Order, Problem

COST = "The parts cannot share objects; pass files or plain data between them."
CHANGE = Change("Run the packages that collide in separate processes", COST, Rank.SEPARATE)


def partition(
    problem: Problem, lines: Order, patterns: Sequence[Order], unfold: Callable[[Order], Order]
) -> list[Order]:
    """Split the lines so that no part holds all of a failing sequence, in whatever order."""

    def owner(line: str) -> str:
        return problem.exercises.get(line, line)

    clashes = [set(map(owner, pattern)) for pattern in patterns]
    parts: list[set[str]] = []
    # The user's exercises go first, and each takes along the steps that it imports.
    for line in sorted(lines, key=lambda line: line not in problem.checks):
        own = {*problem.alone(line), *(unfold((line,)) if line in problem.checks else ())}
        wanted = set(map(owner, unfold(problem.alone(line))))
        fitting = [
            part
            for part in parts
            if not any(clash <= wanted | set(map(owner, unfold(tuple(part)))) for clash in clashes)
        ]
        if fitting:
            max(fitting, key=lambda part: (owner(line) in part, len(wanted & part))).update(own)
        else:
            parts.append(own)
    return [tuple(line for line in lines if line in part) for part in parts]


def in_separate_processes(parts: Sequence[Order]) -> Order:
    calls = []
    for part in parts:
        code = "\n".join(part)
        is_plain = '"""' not in code and not code.endswith("\\")
        quoted = f'r"""\n{code}\n"""' if is_plain else repr(code)
        calls.append(f'subprocess.run([sys.executable, "-c", {quoted}], check=True)')
    return ("import subprocess, sys", *calls)
