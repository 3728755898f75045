"""The flaws in what a package exports, with the change to its build that ends each."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from envdoctor.commands.audit.copies import Copy, Route, find_copies
from envdoctor.commands.audit.flaw import Flaw, build_flag
from envdoctor.commands.audit.global_loads import global_loads
from envdoctor.commands.audit.package import Package
from envdoctor.commands.audit.runtime_flaws import check_pieces
from envdoctor.commands.audit.version_script import hide_symbols
from envdoctor.elf.mangling import is_guard, is_standard
from envdoctor.elf.names import demangle, short_name, short_symbol
from envdoctor.english import listed, plural
from envdoctor.mechanisms import cxx_runtime_clash, symbol_interposition, unique_symbol
from envdoctor.model.hypothesis import Advice, Mechanism

MOST_SYMBOLS = 30
SYMBOLS_NAMED = 2  # in the cause
MOST_VICTIMS = 8

_TITLES = {
    Route.GLOBAL: "{package} offers its copy of {projects} to every later library",
    Route.NEEDED: "{package} exports its own {projects}, and is linked to the shared one too",
    Route.UNIQUE: "{package} shares variables of its {projects} with every other copy",
    Route.NONE: "{package} exports its own copy of {projects}",
}
_CONSEQUENCES = {
    Route.GLOBAL: "{place} loads it with RTLD_GLOBAL, so a library that is loaded later gets these "
    "in place of the ones that it was built for.",
    Route.NEEDED: "It also needs the shared library of that project. If it is the first to load "
    "that, the shared library's calls to itself land in this copy, for the whole process.",
    Route.UNIQUE: "A process has only one of each such symbol (STB_GNU_UNIQUE), however its "
    "libraries were loaded, so two different builds then work on the same data.",
    Route.NONE: "No other package is bound to them. But if one has put its own copy in the global "
    "scope, this library's calls go there, and it is {package} that crashes.",
}


def check_exports(package: Package, neighbours: Sequence[Package]) -> Iterator[Flaw]:
    places = global_loads(package)
    groups: dict[tuple[Mechanism, Route], list[Copy]] = defaultdict(list)
    runtimes = set()
    for copy in find_copies(package, places):
        groups[_mechanism(copy), copy.route].append(copy)
        if is_standard(copy.project.sample) and copy.is_harmful:
            runtimes.add(copy.file)
    for (mechanism, route), copies in groups.items():
        copies.sort(key=lambda copy: (not copy.is_harmful, not copy.has_done_harm, copy.is_bundled))
        yield _of_copies(mechanism, route, copies, package, places, neighbours)
    if not any(route is Route.GLOBAL for _, route in groups):
        yield from _of_own_names(package, places)
    yield from check_pieces(package, places, runtimes)


def _mechanism(copy: Copy) -> Mechanism:
    if is_standard(copy.project.sample):
        return cxx_runtime_clash.MECHANISM
    if copy.route is Route.UNIQUE:
        return unique_symbol.MECHANISM
    return symbol_interposition.MECHANISM


def _of_copies(
    mechanism: Mechanism,
    route: Route,
    copies: Sequence[Copy],
    package: Package,
    places: Mapping[str, str],
    neighbours: Sequence[Package],
) -> Flaw:
    first, victims = copies[0], _victims(copies, package, neighbours)
    files = tuple(dict.fromkeys(copy.file for copy in copies))
    words = {
        "package": package.name,
        "projects": listed(list(dict.fromkeys(copy.project.name for copy in copies))),
        "place": places.get(first.file),
    }
    noun = "unique symbol" if route is Route.UNIQUE else "symbol"
    sentences = [
        f"{short_name(first.file)} exports {plural(len(first.symbols), noun)} of "
        f"{first.project.name}, such as {_named(first.symbols)}.",
        _CONSEQUENCES[route].format_map(words),
    ]
    if others := list(_other_copies(copies)):
        sentences.append(f"The same holds for {listed(others)}.")
    if route is Route.NONE:
        sentences.append(f"Others with a copy: {listed(victims, MOST_VICTIMS)}.")
        victims = [package.name]
    else:
        sentences.append(f"Likely victims: {listed(victims, MOST_VICTIMS)}.")
    in_turn = itertools.chain(*itertools.zip_longest(*(copy.symbols for copy in copies)))
    return Flaw(
        mechanism=mechanism,
        variant=route.value,
        is_error=first.is_harmful,
        title=_TITLES[route].format_map(words),
        cause=" ".join(sentences),
        files=files,
        symbols=tuple(itertools.islice(filter(None, in_turn), MOST_SYMBOLS)),
        victims=tuple(victims),
        advice=tuple(_advice(copies, package, places)),
    )


def _other_copies(copies: Sequence[Copy]) -> Iterator[str]:
    """Yield a phrase for each project among the copies after the first."""
    files: dict[str, list[str]] = defaultdict(list)
    for copy in copies[1:]:
        files[copy.project.name].append(short_name(copy.file))
    for project, names in files.items():
        yield f"{project} in {names[0] if len(names) == 1 else plural(len(names), 'file')}"


def _of_own_names(package: Package, places: Mapping[str, str]) -> Iterator[Flaw]:
    """Yield the flaw of loading a package's own names globally.

    A library under its usual name is meant to be shared, as an OpenMP runtime is.
    """
    exported = {file: package.own_names(file) for file in places if not package.is_standard(file)}
    files = sorted(filter(exported.get, exported), key=lambda file: -len(exported[file]))
    if not files:
        return
    place, names = places[files[0]], exported[files[0]]
    yield Flaw(
        mechanism=symbol_interposition.MECHANISM,
        variant=Route.GLOBAL.value,
        title=f"{package.name} offers its symbols to every later library",
        cause=f"{place} loads {short_name(files[0])} with RTLD_GLOBAL, and it exports "
        f"{plural(len(names), 'symbol')}, such as {_named(names)}. A library that is loaded later "
        "gets these in place of its own, wherever the names are the same. Likely victims: any "
        "package with a copy of the same code.",
        files=tuple(files),
        symbols=tuple(names[:MOST_SYMBOLS]),
        victims=("any package with a copy of the same code",),
        advice=(_load_locally(place),),
    )


def _victims(copies: Sequence[Copy], package: Package, neighbours: Sequence[Package]) -> list[str]:
    """Return the neighbours that ship these projects' libraries, then the usual users."""
    projects = [copy.project for copy in copies]
    names = []
    for neighbour in neighbours:
        files = neighbour.distribution.native_files
        if any(project.has_library(file) for file in files for project in projects):
            names.append(neighbour.name)
    names += (name for project in projects for name in project.victims)
    by_key = {name.lower(): name for name in names}
    return [name for key, name in by_key.items() if key != package.name.lower()]


def _advice(
    copies: Sequence[Copy], package: Package, places: Mapping[str, str]
) -> Iterator[Advice]:
    static = [copy for copy in copies if not copy.is_bundled]
    if copies[0].route is Route.GLOBAL:
        yield _load_locally(places[copies[0].file])
    if not static:
        if copies[0].route is Route.UNIQUE:
            name = package.name_of(copies[0].file)
            flag = build_flag("CXXFLAGS", "-fno-gnu-unique")
            yield Advice(f"Compile {name} so that it has no unique symbols", (flag,))
        return
    prefixes = {prefix for copy in static for prefix in copy.prefixes}
    yield hide_symbols(package, [copy.file for copy in static], prefixes)
    yield Advice(
        "If the copy comes from a static library, hide all that those bring in",
        (build_flag("LDFLAGS", "-Wl,--exclude-libs,ALL"),),
    )


def _load_locally(place: str) -> Advice:
    return Advice(f"Leave out RTLD_GLOBAL at {place}, and link what needs that library to it")


def _named(symbols: Sequence[str]) -> str:
    telling = sorted(symbols, key=is_guard)[:MOST_SYMBOLS]
    names = dict.fromkeys(short_symbol(demangle(name)) for name in telling)
    return listed([f"`{name}`" for name in names][:SYMBOLS_NAMED])
