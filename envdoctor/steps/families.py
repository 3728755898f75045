"""Which distributions belong together, because one requires another."""

from collections.abc import Mapping, Sequence

from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.model.workload import Order

GROUP_SIZE = 6  # so that the CPUs share the work, and an upgrade leaves most groups as they were


def in_groups(
    distributions: Sequence[Distribution], installed: Installed
) -> list[list[Distribution]]:
    """Group the distributions: the unrelated ones a few at a time, and then each family.

    In a family, each comes after those that it requires. An import moves its requirements ahead of
    it, but never out of the family. So this order and its reverse put any two distributions of
    different families both ways round.
    """
    keys = {distribution.key for distribution in distributions}
    required = {
        distribution: installed.all_required(distribution) & keys for distribution in distributions
    }
    families: list[set[str]] = []
    for distribution in distributions:
        family = {distribution.key, *required[distribution]}
        related = [other for other in families if other & family]
        families = [other for other in families if other not in related]
        families.append(family.union(*related))
    ordered = sorted(distributions, key=lambda distribution: len(required[distribution]))
    single = sorted(min(family) for family in families if len(family) == 1)
    groups = [set(single[at : at + GROUP_SIZE]) for at in range(0, len(single), GROUP_SIZE)]
    groups += sorted((family for family in families if len(family) > 1), key=min)
    return [
        [distribution for distribution in ordered if distribution.key in group] for group in groups
    ]


def likely_imports(owners: Mapping[str, str], installed: Installed) -> dict[str, Order]:
    """Return each step's earlier steps of its own distribution, and those of all it requires.

    `owners` has the key of each step's distribution. The nearest step comes first.
    """
    related = {key: {key} for key in owners.values()}
    for key in related:
        if distribution := installed.named(key):
            related[key] |= installed.all_required(distribution)
    steps = list(owners)
    likely = {}
    for at, step in enumerate(steps):
        keys = related[owners[step]]
        likely[step] = tuple(other for other in reversed(steps[:at]) if owners[other] in keys)
    return likely
