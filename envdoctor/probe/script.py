"""Lines of Python as a command that needs nothing of ours."""

import ast
import shlex
import warnings
from collections.abc import Mapping, Sequence

_SIMPLE = (ast.Import, ast.ImportFrom, ast.Expr, ast.Assign, ast.AugAssign, ast.Assert, ast.Delete)


def source(lines: Sequence[str]) -> str:
    """One line where that means the same and stays short, as it is easier to copy."""
    joined = "; ".join(lines)
    return joined if len(joined) <= 72 and all(map(_is_simple, lines)) else "\n".join(lines)


def command(
    python: str, lines: Sequence[str], variables: Mapping[str, str], timeout: int | None = None
) -> str:
    words = [f"{name}={shlex.quote(value)}" for name, value in sorted(variables.items())]
    words += ["timeout", str(timeout)] if timeout else []
    code = source(lines).replace("'", "'\\''")
    return " ".join([*words, shlex.quote(python), "-c", f"'{code}'"])


def fail_on_early_exit(lines: Sequence[str]) -> tuple[str, ...]:
    """An exit with status 0 looks like a pass, so a parent checks that the end was reached."""
    return (
        "import os; _reader, _writer = os.pipe()",
        "if os.fork(): os.close(_writer); os.wait(); "
        'raise SystemExit(0 if os.read(_reader, 1) else "exited before the last line")',
        *lines,
        'os.write(_writer, b".")',
    )


def with_alarm(lines: Sequence[str], seconds: int) -> tuple[str, ...]:
    """For a hang that `timeout` cannot end, because the process handles or ignores SIGTERM."""
    return (f"import signal; signal.alarm({seconds})", *lines)


def _is_simple(line: str) -> bool:
    if "\n" in line or "#" in line or line.endswith(";"):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            return all(isinstance(node, _SIMPLE) for node in ast.parse(line).body)
    except SyntaxError:
        return False
