"""The names of symbols and libraries, as people read them."""

import ctypes
import functools
import os
import re

_INNERMOST = re.compile(r"<[^<>]*>|\([^()]*\)|\[abi:\w+\]")
LONGEST = 2000  # the demangler recurses, so a longer name is left as it is


def demangle(name: str, version: str = "") -> str:
    plain = _demangled(name) or name
    return f"{plain}@{version}" if version else plain


def _demangled(name: str) -> str | None:
    """Demangle by the system's libstdc++, so it reads as in gdb and needs no compiled wheel."""
    if not name.startswith("_Z") or len(name) > LONGEST or not (runtime := _cxx_runtime()):
        return None
    function = runtime["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    if not (address := function(name.encode(errors="replace"), None, None, None)):
        return None
    try:
        return ctypes.string_at(address).decode(errors="replace")
    finally:
        ctypes.CDLL(None).free(ctypes.c_void_p(address))


@functools.cache
def _cxx_runtime() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None


def short_symbol(symbol: str) -> str:
    """Return a demangled name without its return type, parameters, templates and version."""
    text = symbol[:LONGEST].partition("@")[0].replace("(anonymous namespace)::", "")
    prefix, of, text = text.rpartition(" for ")  # "vtable for X"
    before, operator, after = text.partition("operator")
    while (shorter := _INNERMOST.sub("", before)) != before:
        before = shorter
    words = [word for word in before.split() if word not in ("const", "&", "&&")]
    name = (words[-1] if words else "") + operator + after.partition("(")[0]
    return prefix + of + name.replace("__cxx11::", "")


def short_name(path: str) -> str:
    """Return `_core.so` for `pkg/_core.cpython-312-x86_64-linux-gnu.so`."""
    return re.sub(r"\.(cpython-[\w-]+|abi3)\.so$", ".so", os.path.basename(path))


def has_hash(name: str) -> bool:
    """Return whether auditwheel has made the name unique, as in `libz-eb09ad1d.so.1.2.3`."""
    return bool(re.search(r"-[0-9a-f]{8}[.-]", name))


def stem(path: str) -> str:
    """Return what stays the same between builds: `libz` for `libz-eb09ad1d.so.1.2.3`."""
    name = os.path.basename(path).partition(".")[0]
    return re.sub(r"(-[0-9a-f]{6,8})+$|-\d+$", "", name) or name
