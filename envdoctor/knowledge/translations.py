"""The rows of translations.toml."""

import functools
import re
from pathlib import Path

import msgspec


def in_english(text: str) -> str:
    """Return the text with each known message of the shell or the loader in English."""
    english = _english()
    # Some are everyday words, so they count only where a message could end.
    pattern = rf"(?m)({'|'.join(map(re.escape, english))})(?= *$|:| *[(\uff08]| +python)"
    return re.sub(pattern, lambda match: english[match[1]], text)


@functools.cache
def _english() -> dict[str, str]:
    data = Path(__file__).with_suffix(".toml").read_bytes()
    rows = msgspec.toml.decode(data, type=dict[str, list[str]])
    return {words: english for english, translations in rows.items() for words in translations}
