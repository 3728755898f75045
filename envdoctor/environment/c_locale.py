"""Paths that are not ASCII, on their way to and from a Python that runs in the C locale.

There Python 3.6 decodes each byte above 127 to a lone surrogate, and refuses a path with any other
character that is not ASCII. Later versions, and so envdoctor itself, use UTF-8 (PEP 540).
"""

import codecs
import locale
import marshal
import os
import re
from typing import Any

_NOT_ASCII = re.compile(r"[^\0-\x7f\ud800-\udfff]+")
_SURROGATES = re.compile(r"[\udc80-\udcff]+")
_SURROGATE_LEAD = b"\xed"  # marshal writes a string as UTF-8, in which every surrogate starts so


def portable(path: str) -> str:
    """Return a string by which every version of Python finds the same file in this locale."""
    if codecs.lookup(locale.getencoding()).name != "ascii":
        return path
    return _NOT_ASCII.sub(lambda match: match[0].encode().decode("ascii", "surrogateescape"), path)


def unmarshal(data: bytes | bytearray) -> Any:
    """Load what the examined Python has sent, with its paths spelled as ours are."""
    value = marshal.loads(data)
    return _respelled(value) if _SURROGATE_LEAD in data else value


def _respelled(value: Any) -> Any:
    if isinstance(value, str):
        return _SURROGATES.sub(lambda match: os.fsdecode(os.fsencode(match[0])), value)
    if isinstance(value, dict):
        return {key: _respelled(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_respelled, value))
    return value
