"""The files that a core names, as far as this disk still has them."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from envdoctor.elf.reader import read_symbols
from envdoctor.elf.records import Library, Symbols
from envdoctor.elf.store import LONGEST_STRING, ElfStore
from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.environment.metadata import Distribution
from envdoctor.errors import UsageError
from envdoctor.evidence.files import Files, LocalFiles
from envdoctor.model.environment import Interpreter

PIECE_BYTES = 1024**2
_SITE = re.compile(r"(?P<prefix>/.*)/lib(?:64)?/(?P<python>python3\.\d+t?)/(?:site|dist)-packages")
_PACKAGES = re.compile(r"/.*/(?:site|dist)-packages(?=/)")


def files_of(program: str, paths: Sequence[str], stale: Collection[str]) -> Files:
    """Return the files of the environment in which these paths lie.

    The `stale` ones are gone or have changed, so nothing on this disk describes them.
    """
    sites = list(dict.fromkeys(match[0] for path in paths if (match := _PACKAGES.match(path))))
    # This shell's variables say nothing about the job's, and could bring other code in.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    for path in filter(is_interpreter, _interpreters(program, sites)):
        with contextlib.suppress(UsageError):
            python = find_interpreter(path, variables, is_inert=True)
            folders = (python.stdlib, *sites, *python.search_path[1:])  # not our working folder
            python = replace(python, search_path=tuple(dict.fromkeys(folders)))
            return _InEnvironment(_AsLoaded(python, stale), stale)
    return _Readable(stale)


def is_interpreter(path: str) -> bool:
    """Return whether it is Python's own program, and no wrapper or program that embeds it."""
    if not re.fullmatch(r"python[\d.]*[dmt]*", os.path.basename(os.path.realpath(path))):
        return False
    symbols = read_symbols(path) if os.path.isfile(path) else None
    return bool(symbols and {"Py_BytesMain", "Py_Main", "_Py_UnixMain"} & set(symbols.names))


def _interpreters(program: str, sites: Iterable[str]) -> Iterator[str]:
    """Yield virtual environments first, since a core names only the program that they link to."""
    matches = filter(None, map(_SITE.fullmatch, sites))
    for match in sorted(matches, key=lambda site: not os.path.exists(f"{site[1]}/pyvenv.cfg")):
        versioned, plain = (f"{match['prefix']}/bin/{name}" for name in (match["python"], "python"))
        yield plain if os.path.realpath(plain) == os.path.realpath(versioned) else versioned
    yield program


class _AsLoaded(Installed):
    def __init__(self, python: Interpreter, stale: Collection[str]) -> None:
        super().__init__(python)
        self._stale = stale

    def owner(self, path: str) -> Distribution | None:
        return None if path in self._stale else super().owner(path)


class _Readable(Files):
    """Libraries that can be read, with no interpreter to say what is installed."""

    def __init__(self, stale: Collection[str]) -> None:
        self._elf, self._stale = ElfStore(), stale

    def library(self, path: str) -> Library | None:
        return None if path in self._stale else self._elf.library(path)

    def symbols(self, path: str) -> Symbols:
        return Symbols() if path in self._stale else self._elf.symbols(path)

    def string_from(self, path: str, text: str) -> str | None:
        """Return the first C string that holds the text. A mapped file would count as memory."""
        wanted, piece = text.encode(errors="replace"), b""
        with contextlib.suppress(OSError), open(path, "rb") as file:
            while path not in self._stale and (more := file.read(PIECE_BYTES)):
                piece = piece[-len(wanted) :] + more
                if (at := piece.find(wanted)) >= 0:
                    found = (piece[at:] + file.read(LONGEST_STRING))[:LONGEST_STRING]
                    return found.partition(b"\0")[0].decode(errors="replace")
        return None

    def identical(self, first: str, second: str) -> bool:
        return self._elf.identical(first, second)


class _InEnvironment(_Readable, LocalFiles):
    def __init__(self, installed: Installed, stale: Collection[str]) -> None:
        super().__init__(stale)
        self.installed = installed

    def package_of(self, path: str) -> str | None:
        return super().package_of(path) or Files.package_of(self, path)
