"""The flaws of a package that exports pieces of libstdc++, with the cure for each."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence

from envdoctor.commands.audit.copies import Route
from envdoctor.commands.audit.flaw import Flaw
from envdoctor.commands.audit.package import Package
from envdoctor.commands.audit.runtime_pieces import ExportedPiece, find_pieces
from envdoctor.commands.audit.version_script import hide_symbols
from envdoctor.elf.names import demangle, short_name, short_symbol
from envdoctor.english import listed, plural
from envdoctor.mechanisms import cxx_runtime_clash
from envdoctor.model.hypothesis import Advice

VICTIMS = "every later package that is written in C++"

_ROUTES = {
    Route.GLOBAL: "{place} loads it with RTLD_GLOBAL, so later libraries use this copy, while "
    "those that are already loaded keep the one in libstdc++.",
    Route.NEEDED: "If {package} is the first to load libstdc++, the references of libstdc++ to "
    "itself are bound to this copy for the life of the process. Later packages still get the one "
    "in libstdc++.",
    Route.NONE: "If an earlier package has put libstdc++ in the global scope, this library's own "
    "calls go there, apart from those that the compiler has inlined.",
}
_KEEP_THE_ALLOCATOR = Advice(
    "Leave the global operator new and delete alone, and call the allocator by its own names. "
    "Hiding them is not enough in a library that shares memory with libstdc++"
)


def check_pieces(
    package: Package, places: Mapping[str, str], reported: Container[str]
) -> Iterator[Flaw]:
    """Yield a flaw for a replaced allocator, and one for all the other pieces.

    The files in `reported` already have an error for their copy of libstdc++.
    """
    found = sorted(
        find_pieces(package, places),
        key=lambda export: (not export.is_harmful, export.route is Route.NONE),
    )
    if allocators := [export for export in found if export.piece.is_allocator]:
        title = f"{package.name} exports its own operator new and delete"
        yield _flaw("allocator", title, allocators, package, places)
    unreported = [export for export in found if export.file not in reported]
    if others := [export for export in unreported if not export.piece.is_allocator]:
        title = f"{package.name} can replace pieces of libstdc++ for the whole process"
        yield _flaw("pieces", title, others, package, places)


def _flaw(
    variant: str,
    title: str,
    exports: Sequence[ExportedPiece],
    package: Package,
    places: Mapping[str, str],
) -> Flaw:
    first = exports[0]
    victim = package.name if first.route is Route.NONE else VICTIMS
    sentences = [
        f"{short_name(first.file)} exports {plural(len(first.symbols), 'symbol')} of "
        f"{first.piece.name}, such as `{short_symbol(demangle(first.symbols[0]))}`.",
        _ROUTES[first.route].format(package=package.name, place=places.get(first.file)),
        f"Then {first.piece.harm}.",
    ]
    for piece in dict.fromkeys(export.piece for export in exports):
        if piece is not first.piece:
            files = [short_name(export.file) for export in exports if export.piece is piece]
            sentences.append(f"The same holds for {piece.name} in {listed(files)}: {piece.harm}.")
    return Flaw(
        mechanism=cxx_runtime_clash.MECHANISM,
        variant=variant,
        is_error=first.is_harmful,
        title=title,
        cause=" ".join([*sentences, f"Likely victims: {victim}."]),
        files=tuple(dict.fromkeys(export.file for export in exports)),
        symbols=tuple(dict.fromkeys(name for export in exports for name in export.symbols)),
        victims=(victim,),
        advice=(_advice(exports, package),),
    )


def _advice(exports: Sequence[ExportedPiece], package: Package) -> Advice:
    if exports[0].piece.is_allocator and exports[0].route is not Route.NONE:
        return _KEEP_THE_ALLOCATOR
    files = [export.file for export in exports]
    return hide_symbols(package, files, (name for export in exports for name in _prefixes(export)))


def _prefixes(export: ExportedPiece) -> Iterator[str]:
    """Yield how the names to hide start. A class goes whole, as half of one would be no better."""
    if export.piece.is_allocator:
        yield from ("_Znw", "_Zna", "_Zdl", "_Zda")
    elif export.piece.is_variable:
        yield from export.symbols
    else:
        matches = map(re.compile(export.piece.symbols).match, export.symbols)
        yield from (match[0] for match in matches if match)
