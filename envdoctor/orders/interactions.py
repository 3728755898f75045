"""Which lines can touch another, judging by traced runs of them all.

Most packages cannot. Two meet in native code only through a library name, the global scope, a
unique symbol, a library that they share, or the state of the process.
"""

import functools
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from envdoctor.elf.mangling import is_facet_id, is_standard, is_type_information
from envdoctor.elf.records import OF_THE_LINKER, WRITABLE, Symbols
from envdoctor.evidence.files import LocalFiles, is_glibc, is_libstdcxx
from envdoctor.evidence.observation import Observation
from envdoctor.evidence.shadows import needs, served
from envdoctor.model.trial import STARTUP, Bindings, Run


class Way(Enum):
    NAME = auto()  # it asks for a library name that more than one file has
    SYMBOL = auto()  # it takes a symbol from a library that it is not linked to
    PROVIDER = auto()  # another line takes one from it in that way
    GLOBAL_SCOPE = auto()  # it puts a library where every later one looks first
    FIRST_LOADER = auto()  # it exports a copy of part of a shared library, such as libstdc++
    MODE = auto()  # it leaves the dlopen flags or the floating-point mode changed
    VARIABLE = auto()  # it sets or removes an environment variable


@dataclass(frozen=True)
class Interaction:
    line: str
    way: Way
    through: str  # the library or variable, for the debug log


def find_interactions(runs: Sequence[Run], files: LocalFiles) -> list[Interaction]:
    """Return the ways in which one line's libraries can affect another's.

    A library counts for the line that loads it in the first of the runs that has it.
    """
    loaders: dict[str, str] = {}
    for run in runs:
        for path, at in run.libraries.items():
            if STARTUP < at < len(run.lines) and not is_glibc(path):
                loaders.setdefault(path, run.lines[at])
    by_library = [
        *_ambiguous_names(runs, files),
        *_looking_past_the_environment(runs, files),
        *_first_loaders(runs, files),
    ]
    for run in runs:
        for bindings in _foreign_bindings(run, files):
            by_library += [(bindings.referrer, Way.SYMBOL), (bindings.provider, Way.PROVIDER)]
        by_library += [(path, Way.GLOBAL_SCOPE) for path in run.global_scope]
    interactions = [
        Interaction(loaders[path], way, path) for path, way in by_library if path in loaders
    ]
    interactions += [interaction for run in runs for interaction in _changes_of_state(run)]
    return list(dict.fromkeys(interactions))


def likely_culprits(failed: Run, files: LocalFiles) -> list[str]:
    """Return the earlier lines that the trace of a failure points to, likeliest first."""
    loaded = failed.libraries
    served_to_it: Counter[int] = Counter()  # by each line, to the one that failed
    served_to_any: Counter[int] = Counter()
    for bindings in _foreign_bindings(failed, files):
        counter = served_to_it if bindings.line == failed.at else served_to_any
        counter[loaded[bindings.provider]] += bindings.rows.count(b"\n") + 1
    took_a_name = {loaded.get(path) for path, _ in _ambiguous_names([failed], files)}
    added_to_scope = set(failed.global_scope.values())

    def signs(line: int) -> tuple[int, ...]:
        return served_to_it[line], line in took_a_name, served_to_any[line], line in added_to_scope

    nearest_first = [line for line in reversed(range(failed.at)) if any(signs(line))]
    return [failed.lines[line] for line in sorted(nearest_first, key=signs, reverse=True)]


def displacing_steps(solos: Mapping[str, Run], runs: Sequence[Run], files: LocalFiles) -> list[str]:
    """Return, for each of the environment's own libraries, a step that alone loads another copy."""
    own = {name: path for name, path in _served_in(runs, files).items() if files.is_shared(path)}
    steps: dict[str, str] = {}
    for step, solo in solos.items():
        for name, path in served(solo, files).items():
            if name in own and not files.identical(path, own[name]):
                steps.setdefault(name, step)
    return list(steps.values())


def _served_in(runs: Sequence[Run], files: LocalFiles) -> dict[str, str]:
    return {name: path for run in runs for name, path in served(run, files).items()}


def _ambiguous_names(runs: Sequence[Run], files: LocalFiles) -> Iterator[tuple[str, Way]]:
    """Yield the libraries that ask for, or serve, a name that could lead to more than one file.

    A third line may hide a library's own file in every run, so the installed files count too.
    """
    served_by_run = [served(run, files) for run in runs]
    requests = {
        (path, name) for run in runs for path in run.libraries for name in needs(files, path)
    }
    requests |= {(load.requester, load.name) for run in runs for load in run.loads if load.path}
    for user, name in sorted(requests):
        paths = [names[name] for names in served_by_run if name in names]
        if not paths:
            continue
        rivals = {*paths, *files.installed.files_named(name)} - {paths[0]}
        is_ambiguous = any(not files.identical(paths[0], path) for path in rivals)
        if is_ambiguous or _serves_unrelated_package(paths[0], user, files):
            yield from ((path, Way.NAME) for path in (user, *paths))


def _serves_unrelated_package(path: str, user: str, files: LocalFiles) -> bool:
    """Return whether a package's library serves a user that does not require that package.

    By itself, such a user would find the system's library.
    """
    package = files.package_of(path)
    if (
        not package
        or package == files.package_of(user)
        or files.is_shared(path)
        or files.is_python(user)
    ):
        return False
    user_owner, provider = files.installed.owner(user), files.installed.owner(path)
    if not user_owner or not provider:
        return True
    return provider.key not in files.installed.all_required(user_owner)


def _looking_past_the_environment(
    runs: Sequence[Run], files: LocalFiles
) -> Iterator[tuple[str, Way]]:
    """Yield each package's first library that would not find the environment's own by itself.

    conda's Python reaches its lib folder through an RPATH, which the loader ignores for a library
    that has a RUNPATH. That library gets the system's copy, unless a third line has come first.
    """
    folders = {
        name: os.path.dirname(path)
        for name, path in _served_in(runs, files).items()
        if files.is_shared(path)
    }
    first_of_package: dict[str, str] = {}
    for user in dict.fromkeys(path for run in runs for path in run.libraries):
        library = files.library(user)
        if library and library.runpath:
            wanted = {folders[name] for name in library.needed if name in folders}
            if wanted - set(map(os.path.realpath, files.search_folders(user))):
                first_of_package.setdefault(files.who(user), user)
    return ((user, Way.NAME) for user in first_of_package.values())


def _first_loaders(runs: Sequence[Run], files: LocalFiles) -> Iterator[tuple[str, Way]]:
    """Yield the libraries for which it matters who loads them first.

    Whoever loads a shared library first serves that library's references to its own symbols.

    A third line that loads it earlier hides this from every trace, so the files must tell.
    """
    names = _served_in(runs, files)
    for path in dict.fromkeys(path for run in runs for path in run.libraries):
        if not (package := files.package_of(path)) or is_libstdcxx(path):
            continue
        shared = [names[name] for name in needs(files, path) if name in names]
        shared = [path for path in shared if files.package_of(path) != package]
        table = files.symbols(path)
        is_copied = any(_copies_part_of(path, table, files) for path in shared)
        if is_copied or any(map(is_facet_id, table.unique)):
            yield path, Way.FIRST_LOADER


def _copies_part_of(shared: str, table: Symbols, files: LocalFiles) -> bool:
    """Return whether a library has its own copy of part of the `shared` one.

    Any C++ wheel has copies of libstdc++'s newer functions. Only its variables do harm.
    """
    names = (files.symbols(shared).defined.keys() & table.strong) - OF_THE_LINKER
    if not is_libstdcxx(shared):
        return bool(names)
    symbols = filter(None, map(table.definition, names))
    return any(
        symbol.place == WRITABLE and not is_type_information(symbol.name) for symbol in symbols
    )


def _foreign_bindings(run: Run, files: LocalFiles) -> Iterator[Bindings]:
    """Yield those by which one line's library serves another's that is not linked to it."""
    loaded = run.libraries
    linked_to = functools.cache(Observation(run, files).dependencies)
    for bindings in run.bindings:
        lines = {loaded.get(bindings.referrer, STARTUP), loaded.get(bindings.provider, STARTUP)}
        is_between_lines = len(lines) == 2 and STARTUP not in lines
        if not is_between_lines or files.package_of(bindings.referrer) == files.package_of(
            bindings.provider
        ):
            continue
        is_linked = bindings.provider in linked_to(bindings.referrer)
        if not is_linked and _has_distinctive_symbol(bindings):
            yield bindings


def _has_distinctive_symbol(bindings: Bindings) -> bool:
    """Return whether any of these symbols is more than a routine part of libstdc++.

    Every C++ library shares a few of the standard library's constants with every other.
    """
    symbols = (Bindings.parse(row)[0] for row in bindings.rows.splitlines())
    return any(not is_standard(name) or is_facet_id(name) for name in symbols)


def _changes_of_state(run: Run) -> Iterator[Interaction]:
    for line, effects in zip(run.lines, run.effects, strict=False):
        yield from (Interaction(line, Way.VARIABLE, name) for name in effects.variables)
        if effects.dlopen_flags is not None:
            yield Interaction(line, Way.MODE, "the dlopen flags")
        if effects.float_mode is not None:
            yield Interaction(line, Way.MODE, "the floating-point mode")
