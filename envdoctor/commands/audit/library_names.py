"""Libraries that a package bundles under a name that others use too."""

import filecmp
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from envdoctor.commands.audit.flaw import Flaw
from envdoctor.commands.audit.package import Package
from envdoctor.elf.names import demangle, short_symbol, stem
from envdoctor.english import listed
from envdoctor.evidence.files import is_libstdcxx
from envdoctor.mechanisms import shadowed_library
from envdoctor.model.hypothesis import Advice

_RULE = (
    "A process holds one library of each name, so the package that is imported first decides "
    "which file all of them get."
)
_RENAME = Advice(
    "Give each a SONAME of its own. auditwheel does that for the libraries that it bundles, so "
    "leave them out of the wheel for it to find",
    ("auditwheel repair dist/*.whl",),
)


@dataclass(frozen=True)
class _Rival:
    """Another package's different library, which has the name of `file`."""

    file: str
    neighbour: Package
    missing: tuple[str, ...]  # what the neighbour takes from its own, and `file` lacks


def check_library_names(package: Package, neighbours: Sequence[Package]) -> Iterator[Flaw]:
    rivals = [rival for neighbour in neighbours for rival in _rivals(package, neighbour)]
    if rivals:
        yield _of_rivals(sorted(rivals, key=lambda rival: not rival.missing), package)
    contested = {rival.file for rival in rivals}
    others = (file for file in package.libraries if file not in contested)
    if files := [file for file in others if _has_common_name(file, package)]:
        yield _of_common_names(sorted(files, key=lambda file: not is_libstdcxx(file)), package)


def _has_common_name(file: str, package: Package) -> bool:
    """Return whether it has a system library's name, or was bundled without being renamed."""
    if package.is_renamed(file) or file in package.extensions.values():
        return False
    is_own = _letters(stem(file).removeprefix("lib")).startswith(_letters(package.name))
    is_bundled = os.path.dirname(file).endswith(".libs")
    return not is_own and (package.is_standard(file) or is_bundled)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _rivals(package: Package, neighbour: Package) -> Iterator[_Rival]:
    stems = set(map(stem, package.libraries))
    if not stems & set(map(stem, neighbour.distribution.native_files)):
        return  # which spares reading the headers of a whole environment
    for name, file in package.by_name.items():
        theirs = neighbour.by_name.get(name)
        if not theirs or theirs == file or name not in package.needed | neighbour.needed:
            continue
        paths = package.distribution.path(file), neighbour.distribution.path(theirs)
        if filecmp.cmp(*paths, shallow=False):
            continue
        lost = neighbour.symbols(theirs).defined.keys() - package.symbols(file).defined.keys()
        missing = tuple(sorted(lost & _taken_by_users(name, neighbour)))
        # auditwheel hashes a file before it edits the search path, so only the needs can matter.
        own_needs, their_needs = package.libraries[file].needed, neighbour.libraries[theirs].needed
        if missing or set(own_needs) != set(their_needs) or not package.is_renamed(file):
            yield _Rival(file, neighbour, missing)


def _taken_by_users(name: str, package: Package) -> set[str]:
    users = (file for file, library in package.libraries.items() if name in library.needed)
    return {symbol for file in users for symbol in package.required_names[file]}


def _of_rivals(rivals: Sequence[_Rival], package: Package) -> Flaw:
    first = rivals[0]
    files = tuple(dict.fromkeys(rival.file for rival in rivals))
    victims = tuple(dict.fromkeys(rival.neighbour.name for rival in rivals))
    sentences = [
        f"{package.name} and {listed(victims)} ship different files as "
        f"{listed([package.name_of(file) for file in files])}.",
        _RULE,
    ]
    if first.missing:
        sentences.append(
            f"{first.neighbour.name} needs `{short_symbol(demangle(first.missing[0]))}`, which "
            f"{package.name}'s {package.name_of(first.file)} lacks."
        )
    advice = _RENAME
    if package.is_renamed(first.file):
        advice = Advice(
            f"Build {stem(first.file)} yourself, so that auditwheel gives it another hash, or "
            "link it statically and hide its symbols"
        )
    return Flaw(
        mechanism=shadowed_library.MECHANISM,
        variant="rival",
        is_error=bool(first.missing),
        title=f"{package.name} bundles a library under a name that {victims[0]} uses too",
        cause=" ".join((*sentences, f"Likely victims: {listed(victims)}.")),
        files=files,
        symbols=first.missing,
        victims=victims,
        advice=(advice,),
    )


def _of_common_names(files: Sequence[str], package: Package) -> Flaw:
    names = [package.name_of(file) for file in files]
    victim = f"any package that needs another build of {' or '.join(names[:2])}"
    return Flaw(
        mechanism=shadowed_library.MECHANISM,
        variant="common-name",
        is_error=is_libstdcxx(files[0]),  # every C++ package needs it, and often a newer one
        title=f"{package.name} bundles a library under a name that others use too",
        cause=f"It ships {listed(names)} with no change of name. {_RULE} Likely victims: {victim}.",
        files=tuple(files),
        victims=(victim,),
        advice=(_RENAME,),
    )
