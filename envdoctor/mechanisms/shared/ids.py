"""The id by which a finding is known, and can be ignored."""

import re
import zlib
from collections.abc import Sequence

from envdoctor.evidence.observation import packages_imported_by
from envdoctor.model.hypothesis import Hypothesis, Mechanism

MOST_NAMES = 4
LONGEST_NAME = 40


def finding_id(hypothesis: Hypothesis, lines: Sequence[str] = ()) -> str:
    """Return an id that is the same everywhere, as it holds no path or version."""
    return ":".join(filter(None, (hypothesis.mechanism.name, involved_id(hypothesis, lines))))


def flaw_id(mechanism: Mechanism, package: str, variant: str) -> str:
    """Return the id of what `audit` finds in one package."""
    return ":".join(filter(None, (mechanism.name, _as_word(package), variant)))


def involved_id(hypothesis: Hypothesis, lines: Sequence[str] = ()) -> str:
    """Return the id's part for who is involved, or for the failing lines if nobody is named."""
    names = [name for name in hypothesis.involved if name]
    if not names:
        names = [_name_of_line(line) for line in lines]
    words = sorted({_as_word(name) for name in names})
    return "+".join(words[:MOST_NAMES])


def _as_word(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower().replace("++", "xx")).strip("-")[:LONGEST_NAME]


def _name_of_line(line: str) -> str:
    if packages := packages_imported_by(line):
        return packages[0]
    return f"{zlib.crc32(ascii(line).encode()):08x}"
