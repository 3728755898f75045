"""The last resort: run the packages that collide in different processes."""

from collections.abc import Callable, Sequence

from envdoctor.search.model import Order, Problem

COST = "The two parts cannot share objects; pass files or plain data between them."


def partition(
    problem: Problem, lines: Order, patterns: Sequence[Order], unfold: Callable[[Order], Order]
) -> list[Order]:
    """Split the lines so that no part holds all of a failing sequence, in whatever order."""

    def owner(line: str) -> str:
        return problem.exercises.get(line, line)

    clashes = [set(map(owner, pattern)) for pattern in patterns]
    parts: list[Order] = []
    for line in lines:
        own = problem.alone(line)
        fitting = [
            index
            for index, part in enumerate(parts)
            if not any(clash <= set(map(owner, unfold((*part, *own)))) for clash in clashes)
        ]
        # An exercise belongs with the step that it imports.
        wanted = set(map(owner, unfold(own)))
        index = max(fitting, key=lambda index: len(wanted & set(parts[index])), default=None)
        if index is None:
            parts.append(own)
        else:
            parts[index] = tuple(dict.fromkeys((*parts[index], *own)))
    return parts


def in_separate_processes(parts: Sequence[Order]) -> Order:
    calls = []
    for part in parts:
        code = "\n".join(part)
        is_plain = '"""' not in code and not code.endswith("\\")
        quoted = f'r"""\n{code}\n"""' if is_plain else repr(code)
        calls.append(f'subprocess.run([sys.executable, "-c", {quoted}], check=True)')
    return ("import subprocess, sys", *calls)
