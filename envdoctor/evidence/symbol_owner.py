"""The library that should have defined a missing symbol."""

import bisect
import os
from dataclasses import dataclass

from envdoctor.elf.names import demangle, short_symbol
from envdoctor.evidence.files import is_glibc, is_runtime
from envdoctor.evidence.loader_errors import Unresolved
from envdoctor.evidence.observation import Observation
from envdoctor.evidence.shadows import served

# How much of a mangled name, or of a C name, must agree. `_ZN3c10` and `nccl` are enough.
SHORTEST_CXX_PREFIX = 7
SHORTEST_C_PREFIX = 4


@dataclass(frozen=True)
class Owner:
    path: str
    namesake: str | None = None  # its function of the same name, with other parameters

    def differs_in_string_abi(self, symbol: str) -> bool:
        """Return whether it has this very function, but for the other layout of std::string."""
        return self.namesake is not None and ("cxx11" in symbol) != ("cxx11" in self.namesake)


def owner_of(error: Unresolved, observation: Observation) -> Owner | None:
    """Return the library that should define the missing symbol.

    The loader's word decides, else the version tag, else the most similar names.
    """
    files, user = observation.files, os.path.realpath(error.user)
    here = served(observation.run, files)
    if error.provider and files.installed:
        return Owner(here.get(error.provider) or os.path.realpath(error.provider))
    if error.provider:
        return Owner(error.provider)
    if not (library := files.library(user)):
        return None
    linked = [here[name] for name in library.needed if name in here]
    by_tag = [
        here[name]
        for name, versions in library.versions_needed.items()
        if error.version in versions and name in here
    ]
    others = [path for path in observation.libraries if path != user and files.package_of(path)]
    for candidates in (by_tag, linked, others):
        if owner := _most_alike(error.symbol, candidates, observation):
            return owner
    # No library has a similar name, so the owner is known only if there is just one candidate.
    remaining = by_tag or [
        path for path in linked if files.package_of(path) and not is_runtime(path)
    ]
    if len(remaining) == 1:
        return Owner(remaining[0])
    return None


def _common_length(first: str, second: str) -> int:
    """Return how many characters the two names share from their start."""
    for length, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return length
    return min(len(first), len(second))


def _most_alike(symbol: str, candidates: list[str], observation: Observation) -> Owner | None:
    shortest = SHORTEST_CXX_PREFIX if symbol.startswith("_Z") else SHORTEST_C_PREFIX
    neighbours = [
        (_common_length(symbol, name), path, name)
        for path in candidates
        if not is_glibc(path)
        for name in _neighbours(symbol, path, observation)
    ]
    length, path, name = max(neighbours, key=lambda scored: scored[0], default=(0, "", ""))
    if length < shortest:
        return None
    is_namesake = short_symbol(demangle(name)) == short_symbol(demangle(symbol))
    return Owner(path, name if is_namesake else None)


def _neighbours(symbol: str, path: str, observation: Observation) -> list[str]:
    """Return the library's own symbols on either side of this one, in alphabetical order."""
    names = sorted(observation.files.symbols(path).strong)
    at = bisect.bisect(names, symbol)
    return names[max(at - 1, 0) : at + 1]
