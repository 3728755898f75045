"""The names of symbols and libraries, as people read them."""

import os
import re

import pycxxfilt

_INNERMOST = re.compile(r"<[^<>]*>|\([^()]*\)|\[abi:\w+\]")
LONGEST = 2000


def demangle(name: str, version: str = "") -> str:
    try:
        plain = pycxxfilt.demangle(name) if len(name) <= LONGEST else None
    except ValueError:
        plain = None
    return (plain or name) + (f"@{version}" if version else "")


def brief(symbol: str) -> str:
    """A demangled name without its return type, parameters, template arguments and version."""
    text = symbol[:LONGEST].partition("@")[0].replace("(anonymous namespace)::", "")
    prefix, of, text = text.rpartition(" for ")  # "vtable for X"
    before, operator, after = text.partition("operator")
    while (shorter := _INNERMOST.sub("", before)) != before:
        before = shorter
    words = [word for word in before.split() if word not in ("const", "&", "&&")]
    name = (words[-1] if words else "") + operator + after.partition("(")[0]
    return prefix + of + name.replace("__cxx11::", "")


def short_name(path: str) -> str:
    """`_core.so` for `pkg/_core.cpython-312-x86_64-linux-gnu.so`."""
    return re.sub(r"\.(cpython-[\w-]+|abi3)\.so$", ".so", os.path.basename(path))


def has_hash(name: str) -> bool:
    """Whether auditwheel has made the name unique, as in `libz-eb09ad1d.so.1.2.3`."""
    return bool(re.search(r"-[0-9a-f]{8}[.-]", name))


def stem(path: str) -> str:
    """`libz` for `libz-eb09ad1d.so.1.2.3`: what stays the same between builds and machines."""
    name = os.path.basename(path).partition(".")[0]
    return re.sub(r"(-[0-9a-f]{6,8})+$|-\d+$", "", name) or name
