"""Small pieces of English that every layer's messages share."""

import re
from collections.abc import Sequence

_IMPORT = re.compile(r"(?:from ([\w.]+) )?import ([\w.]+)")
_ARTICLES = "a|an|another|the|this|there|your|no|two|several|parts|shared|importing"  # and the like


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def listed(names: Sequence[str], most: int = 4) -> str:
    """Return "a, b and c", or "a, b, c and 5 more"."""
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} more"
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def short(line: str, width: int = 36) -> str:
    """Return `torch` for `import torch`, and the start of any other line."""
    if match := _IMPORT.fullmatch(line):
        return ".".join(filter(None, match.groups()))
    flat = "; ".join(line.splitlines())
    if len(flat) <= width:
        return flat
    return flat[: width - 1] + "…"


def arrows(lines: Sequence[str]) -> str:
    return " → ".join(map(short, lines))


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def lower_first(text: str) -> str:
    return text[:1].lower() + text[1:]


def as_sentences(text: str) -> str:
    """Capitalise an article at the start of a sentence. A package keeps its own case."""
    return re.sub(rf"(^|\. )({_ARTICLES}) ", lambda word: f"{word[1]}{word[2].capitalize()} ", text)


def as_clause(sentence: str) -> str:
    """Return it as it reads in the middle of another."""
    return re.sub(rf"(?i)^({_ARTICLES}) ", lambda word: word[0].lower(), sentence)
