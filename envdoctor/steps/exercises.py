"""Which of the catalogue's exercises go with a set of steps."""

from collections.abc import Iterator, Sequence

from envdoctor.environment.installed import Installed
from envdoctor.knowledge.catalogue import Entry, catalogue, entries_for
from envdoctor.source.names import names_in


def exercises_for(steps: Sequence[str], installed: Installed) -> list[tuple[Entry, str]]:
    """Return each entry, with the first step that imports its package."""
    found: dict[str, tuple[Entry, str]] = {}
    for step in steps:
        for module in names_in(step).imports:
            for entry in _entries(module, installed):
                found.setdefault(entry.name, (entry, step))
    return list(found.values())


def _entries(module: str, installed: Installed) -> Iterator[Entry]:
    owners = [entry for owner in installed.providing(module) for entry in entries_for(owner.name)]
    if owners:
        yield from owners
    elif not installed.providing(module):  # conda and Debian leave some without metadata
        top = module.partition(".")[0]
        yield from (e for e in catalogue() if e.module == top == e.name and not e.needs)
