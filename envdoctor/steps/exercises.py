"""Which of the catalogue's exercises go with a set of steps."""

from collections.abc import Sequence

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


def _entries(module: str, installed: Installed) -> list[Entry]:
    if owners := installed.providing(module):
        return [entry for owner in owners for entry in entries_for(owner.name)]
    top = module.partition(".")[0]  # conda and Debian leave some packages without metadata
    return [entry for entry in catalogue() if entry.module == top == entry.name and not entry.needs]
