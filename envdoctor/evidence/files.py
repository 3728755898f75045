"""What the diagnosis may know about the files that the evidence names."""

import os
import re

from envdoctor.elf.names import stem
from envdoctor.elf.records import Entry, Library, Symbols
from envdoctor.elf.store import ElfStore
from envdoctor.environment.distributions import Installed

_GLIBC = re.compile(r"(libc|libm|libdl|librt|libpthread|libutil|libmvec|libresolv|ld)([-.].*)?\.so")
_IN_PACKAGE = re.compile(r"[/\\](?:site|dist)-packages[/\\]([\w-]+)")


def is_glibc(path: str) -> bool:
    return bool(_GLIBC.match(os.path.basename(path)))


def is_libstdcxx(path: str) -> bool:
    return stem(path) == "libstdc++"


class Files:
    """Files on another machine, as in a pasted log: there is only their path to go by."""

    installed: Installed | None = None

    def library(self, path: str) -> Library | None:
        return None

    def symbols(self, path: str) -> Symbols:
        return Symbols()

    def contains(self, path: str, text: str) -> bool:
        return False

    def identical(self, first: str, second: str) -> bool:
        return first == second

    def party(self, path: str) -> str | None:
        """The package that a file came with."""
        return next(reversed(_IN_PACKAGE.findall(path)), None)

    def is_python(self, path: str) -> bool:
        name = os.path.basename(path)
        return name.startswith(("python", "libpython")) and not self.party(path)

    def is_shared(self, path: str) -> bool:
        """Whether it is in the environment's own lib folder, as conda's libraries are."""
        return False

    def name(self, path: str) -> str:
        """The name by which other libraries ask for this one."""
        library = self.library(path)
        return (library and library.soname) or os.path.basename(path)

    def needed(self, path: str) -> tuple[str, ...]:
        """The names of the libraries that it is linked to."""
        if library := self.library(path):
            return library.needed
        return ()

    def string_abis_differ(self, first: str, second: str) -> bool:
        abis = {self.symbols(path).string_abi for path in (first, second)}
        return len(abis - {None}) > 1

    def short(self, path: str) -> str:
        name = os.path.basename(path)
        if name.startswith(f"{self.name(path)}."):  # libz.so.1 is better known than libz.so.1.2.13
            return self.name(path)
        return re.sub(r"\.(cpython-[\w-]+|abi3)\.so$", ".so", name)

    def describe(self, path: str) -> str:
        """As in "torch's libshm.so"."""
        name = self.short(path)
        party = self.party(path)
        if party and self.is_shared(path):
            return f"the environment's {name}"
        if party:
            return f"{party}'s {name}"
        if self.is_python(path):
            return f"Python's {name}"
        if path.startswith(("/usr/lib", "/lib")):
            return f"the system's {name}"
        return path

    def who(self, path: str) -> str:
        """A name for the file's owner that is the same on every machine."""
        return self.party(path) or stem(path)


class LocalFiles(Files):
    installed: Installed

    def __init__(self, installed: Installed) -> None:
        self.installed = installed
        self._elf = ElfStore()

    def library(self, path: str) -> Library | None:
        return self._elf.library(path)

    def symbols(self, path: str) -> Symbols:
        return self._elf.symbols(path)

    def entries(self, path: str) -> dict[str, list[Entry]]:
        return self._elf.entries(path)

    def contains(self, path: str, text: str) -> bool:
        return self._elf.contains(path, text)

    def identical(self, first: str, second: str) -> bool:
        return self._elf.identical(first, second)

    def party(self, path: str) -> str | None:
        return self.installed.party(path)

    def is_python(self, path: str) -> bool:
        return self.installed.python.is_own(path)

    def is_shared(self, path: str) -> bool:
        return os.path.dirname(path) == os.path.realpath(f"{self.installed.python.prefix}/lib")
