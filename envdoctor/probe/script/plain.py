"""Lines of Python as the source of a plain script, which needs nothing of ours."""

import ast
import math
from collections.abc import Sequence

from envdoctor.model.trial import Run
from envdoctor.source.names import parse

LONGEST_ONE_LINER = 72
PAUSE = "import time; time.sleep(1)"  # longer than the driver waits for a new thread
_SIMPLE = (ast.Import, ast.ImportFrom, ast.Expr, ast.Assign, ast.AugAssign, ast.Assert, ast.Delete)


def source(lines: Sequence[str]) -> str:
    """Join the lines, into one if that means the same and is short enough to copy."""
    joined = "; ".join(lines)
    if len(joined) <= LONGEST_ONE_LINER and all(map(_is_simple, lines)):
        return joined
    return "\n".join(lines)


def reproducing_lines(lines: Sequence[str], failed: Run, timeout: float) -> tuple[str, ...]:
    """Return the lines, with what a plain script needs to fail as the driver's run did."""
    if failed.died_in_pause:
        lines = (*lines, PAUSE)
    if failed.survives_sigterm:  # so that `timeout` could not end it
        return (f"import signal; signal.alarm({hang_seconds(failed, timeout)})", *lines)
    if failed.outcome == "exit" and failed.status == 0:
        return _fail_on_early_exit(lines)
    return tuple(lines)


def hang_seconds(failed: Run, timeout: float) -> int | None:
    """Return how long a plain script gets before it counts as hung, or None if it did not hang."""
    if failed.outcome != "hang":
        return None
    return math.ceil(timeout + sum(effects.seconds for effects in failed.effects))


def _fail_on_early_exit(lines: Sequence[str]) -> tuple[str, ...]:
    """Add a parent that checks that the end was reached, as an exit with 0 looks like a pass."""
    return (
        "import os; _reader, _writer = os.pipe()",
        "if os.fork(): os.close(_writer); os.wait(); "
        'raise SystemExit(0 if os.read(_reader, 1) else "exited before the last line")',
        *lines,
        'os.write(_writer, b".")',
    )


def _is_simple(line: str) -> bool:
    if "\n" in line or "#" in line or line.endswith(";"):
        return False
    try:
        return all(isinstance(node, _SIMPLE) for node in parse(line).body)
    except SyntaxError:
        return False
