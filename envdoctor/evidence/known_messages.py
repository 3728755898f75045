"""The rows of the table of known failures that match an observation."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from envdoctor.evidence.loader_errors import rows_with
from envdoctor.evidence.observation import Observation
from envdoctor.knowledge.known_messages import Fix, KnownFailure, known_failures

_VERSION_AS_TUPLE = re.compile(r"\d+(, \d+)+")


@dataclass(frozen=True)
class Match:
    row: KnownFailure
    values: Mapping[str, str]  # the pattern's named groups, and `package`
    fixes: tuple[Fix, ...] = ()  # those of the row that suit this failure

    def fill(self, template: str) -> str:
        return template.format_map(defaultdict(lambda: "the package", self.values))

    def can_fill(self, template: str) -> bool:
        return all(name in self.values for name in re.findall(r"\{(\w+)\}", template))

    def fill_all(self, templates: Iterable[str]) -> tuple[str, ...]:
        """Fill in the templates, leaving out any that needs a value which the message lacks."""
        return tuple(self.fill(template) for template in templates if self.can_fill(template))


def find_matches(observation: Observation, said: str) -> Iterator[Match]:
    """Yield the known failures that match.

    `said` is the part of the output that bears on the failure.
    """
    everything = f"{said}\n{observation.run.output}"
    packages = [observation.files.distribution(name) for name in observation.packages]
    with_packages = "\n".join([everything, *packages])
    for row in known_failures():
        is_other_system = row.system not in ("any", observation.system)
        if is_other_system or (row.signal and row.signal != observation.run.signal):
            continue
        if row.is_harmless and not observation.run.passed:
            continue
        values = _values_in(said, row)
        if values is None:
            continue
        # A marker or a signal ties the row to the failure. Without one, its context has to.
        context = everything if row.marker or row.signal else said
        if not _has_context(context, row):
            continue
        values = {**_looked_up(row, observation), **values}
        fixes = tuple(fix for fix in row.fix if re.search(fix.when, with_packages))
        own_packages = [name for name in packages if _is_its_package(name, row)]
        if own_packages:
            yield Match(row, {"package": own_packages[0], **values}, fixes)
        elif not row.package:
            yield Match(row, values, fixes)


def _values_in(text: str, row: KnownFailure) -> dict[str, str] | None:
    if not row.marker:
        return {}
    for line in rows_with(text, row.marker):
        if match := re.search(row.pattern, line):
            return {name: _tidy(name, value) for name, value in match.groupdict().items() if value}
    return None


def _looked_up(row: KnownFailure, observation: Observation) -> dict[str, str]:
    """Return the values that the installed packages' names give, or else the whole log."""
    installed, text = observation.files.installed, observation.run.output
    if installed and row.lookup:
        text = "\n".join((*installed.distributions, installed.python.prefix, observation.text))
    found = {name: re.search(pattern, text) for name, pattern in row.lookup.items()}
    return {name: match[0] for name, match in found.items() if match}


def _has_context(text: str, row: KnownFailure) -> bool:
    if row.unless and re.search(row.unless, text):
        return False
    return all(re.search(pattern, text) for pattern in row.also)


def _is_its_package(name: str, row: KnownFailure) -> bool:
    """Return whether the row can be about this package.

    A row with no `package` pattern fits any package but those that it names as `involved`.
    """
    if row.package:
        return bool(re.fullmatch(row.package, name, re.IGNORECASE))
    return name.lower() not in row.involved


def _tidy(name: str, value: str) -> str:
    if name == "package":
        return value.lower()
    if _VERSION_AS_TUPLE.fullmatch(value):
        return value.replace(", ", ".")
    return value
