"""Answers questions inside the interpreter under test, importing none of its packages.

Python 3.6 syntax and built-in modules only: the user's folder may hold a `json.py`.
"""

import _imp
import marshal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

os = sys.modules["os"]


def locate(name: str) -> "str | None":
    """Return the module's file, or its folder for a package, or "" for a built-in one."""
    path: Any = None
    place: Any = None
    parts = name.split(".")
    for depth in range(1, len(parts) + 1):
        if depth > 1 and path is None:
            return None
        # The spec of a nested namespace package needs its parent imported; its short name does not.
        wanted = parts[depth - 1]
        finders = sys.meta_path
        if depth > 1:
            finders = [sys.modules["_frozen_importlib_external"].PathFinder]
        for finder in finders:
            try:
                spec = finder.find_spec(wanted, path)
            except Exception:
                continue
            if spec is not None:
                break
        else:
            return None
        folders = spec.submodule_search_locations
        path = None if folders is None else list(getattr(folders, "_path", folders))
        place = spec.origin if spec.has_location else ""
        if path:
            place = path[0]
    return str(os.path.abspath(place)) if place else ""


def syntax_error(line: str) -> "str | None":
    try:
        compile(line, "<string>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return str(getattr(error, "msg", error))
    return None


def libc() -> str:
    try:
        return str(os.confstr("CS_GNU_LIBC_VERSION"))
    except (OSError, ValueError):
        return "not glibc"


def main(modules: "list[str]", lines: "list[str]") -> None:
    answer = {
        "implementation": sys.implementation.name,
        "version": "%d.%d.%d" % sys.version_info[:3],
        "libc": libc(),
        "prefix": sys.prefix,
        "executable": os.path.realpath(sys.executable),
        "stdlib": os.path.dirname(os.path.realpath(os.__file__)),
        "search_path": [os.path.abspath(entry) for entry in sys.path],
        "suffixes": _imp.extension_suffixes(),
        "modules": {name: locate(name) for name in modules},
        "syntax_errors": {line: syntax_error(line) for line in lines},
    }
    sys.stdout.write("\nenvdoctor:%s\n" % marshal.dumps(answer, 2).hex())


if __name__ == "envdoctor_inspector":
    main(*marshal.loads(sys.stdin.buffer.read()))
