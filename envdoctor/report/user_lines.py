"""The user's own lines that bring in the packages of a finding."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from envdoctor.evidence.files import Files, LocalFiles
from envdoctor.model.workload import Order
from envdoctor.replay.incident import Incident
from envdoctor.report.record import Library, Site
from envdoctor.source.cells import SourceLine, notebooks_of, source_lines
from envdoctor.source.names import names_in
from envdoctor.source.own_modules import is_worth_scanning
from envdoctor.steps.selection import Selection

MOST_LIBRARIES = 4  # the first four hold the culprit and the victim


def watched_sites(
    steps: Order, libraries: Sequence[Library], incident: Incident
) -> tuple[Site, ...]:
    python, files = incident.process, incident.files
    if not python or not files:
        return ()
    wanted = set(_packages(steps, libraries, files))
    notebooks = notebooks_of(incident.command, python)
    sites: dict[SourceLine, Site] = {}
    for imported in python.imports:
        if imported.package not in wanted:
            continue
        wanted.remove(imported.package)
        lines = source_lines(imported.stack, notebooks)
        if found := next((line for line in lines if not is_launcher(line.file, files)), None):
            site = _site(found.file, found.cell, found.line, imported.package)
            sites.setdefault(found, site)
    return tuple(sites.values())


def inferred_sites(steps: Order, selection: Selection) -> tuple[Site, ...]:
    sites = []
    for script in selection.scripts:
        for step in steps:
            if found := script.sites.get(step):
                sites.append(_site(Path(found.file), found.cell, found.line, found.module))
    return tuple(dict.fromkeys(sites))


def is_launcher(file: Path | str, files: Files) -> bool:
    """Return whether it is a console script that an installer wrote."""
    return bool(files.installed and Path(file).parent == Path(files.installed.python.prefix, "bin"))


def shown_path(file: Path | str) -> str:
    """Make the path relative to the working folder, if it lies there."""
    return str(file).removeprefix(os.getcwd() + "/")


def _site(file: Path, cell: int, line: int, module: str) -> Site:
    return Site(file=shown_path(file), line=line, module=module, cell=cell or None)


def _packages(steps: Order, libraries: Sequence[Library], files: LocalFiles) -> Iterator[str]:
    names = (name for step in steps for name in names_in(step).imports)
    yield from filter(is_worth_scanning, (name.partition(".")[0] for name in names))
    for library in libraries[:MOST_LIBRARIES]:
        if owner := files.installed.owner(library.path):
            yield from (package.partition(".")[0] for package in owner.packages)
        elif name := files.package_of(library.path):
            yield name
