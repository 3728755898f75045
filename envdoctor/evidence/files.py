"""What the diagnosis may know about the files that the evidence names."""

import os
import re
from collections.abc import Iterable

from envdoctor.elf.names import short_name, stem
from envdoctor.elf.records import Entry, Library, Symbols
from envdoctor.elf.store import ElfStore
from envdoctor.environment.installed import Installed
from envdoctor.knowledge.packages import distribution_of

_GLIBC = re.compile(r"(libc|libm|libdl|librt|libpthread|libutil|libmvec|libresolv|ld)([-.].*)?\.so")
_IN_PACKAGE = re.compile(r"[/\\](?:site|dist)-packages[/\\](\w(?:\w|-(?!\d)){0,100})")
_CONDA_LIB = re.compile(r"(conda|forge|mamba)[^/]*/(envs/[^/]+/)?lib/[^/]+$|/envs/[^/]+/lib/[^/]+$")


def is_glibc(path: str) -> bool:
    return bool(_GLIBC.match(os.path.basename(path)))


def is_libstdcxx(path: str) -> bool:
    return stem(path) == "libstdc++"


def is_the_systems(path: str) -> bool:
    return path.startswith(("/usr/lib", "/lib")) and not _IN_PACKAGE.search(path)


def is_runtime(path: str) -> bool:
    """Return whether it is glibc's or GCC's, which keep each symbol the same in every release."""
    return is_glibc(path) or is_libstdcxx(path) or stem(path) == "libgcc_s"


class Files:
    """Files on another machine, as in a pasted log: there is only their path to go by."""

    installed: Installed | None = None

    def library(self, path: str) -> Library | None:
        return None

    def symbols(self, path: str) -> Symbols:
        return Symbols()

    def string_from(self, path: str, text: str) -> str | None:
        return None

    def contains(self, path: str, text: str) -> bool:
        return self.string_from(path, text) is not None

    def identical(self, first: str, second: str) -> bool:
        return first == second

    def package_of(self, path: str) -> str | None:
        """Return the package that a file came with. The last site-packages in its path tells."""
        packages = _IN_PACKAGE.findall(os.path.normpath(path))
        return packages[-1] if packages else None

    def first_package(self, paths: Iterable[str]) -> str | None:
        """Return the package of the first of these files that came with one."""
        for path in paths:
            if package := self.package_of(path):
                return package
        return None

    def distribution(self, package: str) -> str:
        """Return the name by which an installer knows it."""
        return distribution_of(package)

    def is_installed(self, module: str) -> bool:
        return self.installed is not None and bool(self.installed.providing(module))

    def release(self, package: str) -> str:
        """Return its name, with the version where that is known, as in "torch 2.5.1"."""
        return self.distribution(package)

    def is_python(self, path: str) -> bool:
        name = os.path.basename(path)
        return name.startswith(("python", "libpython")) and not self.package_of(path)

    def is_shared(self, path: str) -> bool:
        """Return whether it is in the environment's own lib folder, as conda's libraries are."""
        return bool(_CONDA_LIB.search(os.path.normpath(path)))

    def name(self, path: str) -> str:
        """Return the name by which other libraries ask for this one."""
        library = self.library(path)
        return (library and library.soname) or os.path.basename(path)

    def search_folders(self, path: str) -> list[str]:
        """Return the folders in the file's RUNPATH and RPATH, with $ORIGIN filled in."""
        library = self.library(os.path.realpath(path))
        if not library:
            return []
        origin = os.path.dirname(path)
        return [
            folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
            for folder in (*library.runpath, *library.rpath)
        ]

    def needed(self, path: str) -> tuple[str, ...]:
        """Return the names of the libraries that it is linked to."""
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
        return short_name(path)

    def describe(self, path: str) -> str:
        """Return the file's name with its owner's, as in "torch's libshm.so"."""
        name = self.short(path)
        package = self.package_of(path)
        if self.is_shared(path) and not self.is_python(path):
            return f"the environment's {name}"
        if package:
            return f"{package}'s {name}"
        if self.is_python(path):
            return f"Python's {name}"
        if is_the_systems(path):
            return f"the system's {name}"
        return path

    def who(self, path: str) -> str:
        """Return a name for the file's owner that is the same on every machine."""
        return self.package_of(path) or stem(path)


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

    def string_from(self, path: str, text: str) -> str | None:
        return self._elf.string_from(path, text)

    def identical(self, first: str, second: str) -> bool:
        return self._elf.identical(first, second)

    def package_of(self, path: str) -> str | None:
        return self.installed.package_of(path)

    def distribution(self, package: str) -> str:
        if self.installed.named(package) or self.installed.conda_package(package):
            return package
        if providers := self.installed.providing(package):
            return providers[0].name
        return package

    def release(self, package: str) -> str:
        if found := self.installed.named(package) or self.installed.conda_package(package):
            return f"{found.name} {found.version}"
        return package

    def is_python(self, path: str) -> bool:
        return self.installed.python.is_own(path)

    def is_shared(self, path: str) -> bool:
        is_in_lib = os.path.dirname(path) == os.path.realpath(f"{self.installed.python.prefix}/lib")
        return is_in_lib and self.package_of(path) is not None
