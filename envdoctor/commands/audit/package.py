"""A distribution's libraries, read from its files."""

import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from envdoctor.elf.names import has_hash
from envdoctor.elf.reader import is_elf, read_library, read_symbols
from envdoctor.elf.records import OF_THE_LINKER, Library, Symbols
from envdoctor.environment.metadata import Distribution
from envdoctor.knowledge.system_libraries import providers_of

_OF_OTHER_SYSTEMS = (".pyd", ".dll", ".dylib")


@dataclass(frozen=True, eq=False)
class Package:
    distribution: Distribution
    wheel: str | None = None  # the file's name, unless it is installed

    @property
    def name(self) -> str:
        return self.distribution.name

    @functools.cached_property
    def libraries(self) -> Mapping[str, Library]:
        """Return the libraries by file.

        A wheel has no links, so of several copies with one SONAME only one is kept.
        """
        found: dict[tuple[str, str], tuple[str, Library]] = {}
        for file in sorted(self.distribution.native_files):
            if library := read_library(self.distribution.path(file)):
                key = (library.soname or file, library.build_id or os.path.dirname(file))
                found.setdefault(key, (file, library))
        return dict(found.values())

    @functools.cached_property
    def by_name(self) -> Mapping[str, str]:
        """Return the file for each name by which another library can ask for one of these."""
        return {self.name_of(file): file for file in self.libraries}

    @property
    def unread(self) -> list[str]:
        """Return its native files that are damaged, or are for another system."""
        distribution = self.distribution
        if not self.libraries:
            foreign = (file for file in distribution.files if file.endswith(_OF_OTHER_SYSTEMS))
            return [*distribution.native_files, *foreign]
        others = set(distribution.native_files) - self.libraries.keys()
        paths = {file: distribution.path(file) for file in others if not file.endswith(".debug")}
        return sorted(
            file for file, path in paths.items() if is_elf(path) and not read_library(path)
        )

    def name_of(self, file: str) -> str:
        return self.libraries[file].soname or os.path.basename(file)

    def is_renamed(self, file: str) -> bool:
        return has_hash(self.name_of(file))

    def is_standard(self, file: str) -> bool:
        """Return whether it has the name of a library that Linux distributions ship."""
        return not providers_of(self.name_of(file)).is_guess

    def is_only_imported(self, file: str) -> bool:
        return file in self.extensions.values() and self.name_of(file) not in self.needed

    @functools.cached_property
    def needed(self) -> set[str]:
        return {name for library in self.libraries.values() for name in library.needed}

    def own_names(self, file: str) -> list[str]:
        """Return what it exports, apart from inline code and its entry point."""
        names = sorted(set(self.symbols(file).strong) - OF_THE_LINKER)
        return [name for name in names if not name.startswith("PyInit_")]

    @functools.cached_property
    def required_names(self) -> Mapping[str, set[str]]:
        """Return, by file, the symbols that it takes from other libraries."""
        return {file: self.symbols(file).required for file in self.libraries}

    def symbols(self, file: str) -> Symbols:
        """Read anew each time, since all the tables of a large package take much memory."""
        return read_symbols(self.distribution.path(file)) or Symbols()

    @functools.cached_property
    def extensions(self) -> Mapping[str, str]:
        """Return the file of each extension module."""
        modules = {}
        for file in self.libraries:
            folder, name = os.path.split(file)
            module = name.partition(".")[0]
            if f"PyInit_{module}" in self.symbols(file).defined:
                modules[os.path.join(folder, module).replace("/", ".")] = file
        return modules

    def with_dependencies(self, files: Iterable[str]) -> list[str]:
        """Return these files, and those of its libraries that the loader brings in with them."""
        found = list(dict.fromkeys(files))
        for file in found:
            for name in self.libraries[file].needed:
                if name in self.by_name and self.by_name[name] not in found:
                    found.append(self.by_name[name])
        return found

    def ahead_of(self, name: str, first: str) -> list[str]:
        """Return its files that the loader searches before the library `name`, on loading `first`.

        The order is breadth first. There are none if `first` does not bring that library in.
        """
        order = [self.name_of(first)]
        files = {**self.by_name, order[0]: first}
        for loaded in order:
            if loaded == name:
                return [files[ahead] for ahead in order[: order.index(name)] if ahead in files]
            if loaded in files:
                needed = dict.fromkeys(self.libraries[files[loaded]].needed)
                order += [dependency for dependency in needed if dependency not in order]
        return []

    def needs_from_outside(self, file: str) -> set[str]:
        libraries = (self.libraries[own] for own in self.with_dependencies([file]))
        return {name for library in libraries for name in library.needed} - self.by_name.keys()
