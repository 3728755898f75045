"""Which pairs of steps are most likely to collide, judging by each one's own run."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from envdoctor.evidence.cxx import is_standard
from envdoctor.evidence.files import Files, is_libstdcxx
from envdoctor.evidence.shadows import served
from envdoctor.model.trial import STARTUP, Run

PAIRS_A_STEP = 2
_SAME_NAME = 1000  # weighs as much as this many symbols
_STANDARD_WEIGHT = 0.05  # every C++ library has some of these


def likely_pairs(solos: Mapping[str, Run], files: Files) -> list[tuple[str, str]]:
    """Each (first, second), likeliest first, with no step second more than PAIRS_A_STEP times."""
    loaders: dict[str, set[str]] = defaultdict(set)
    globally: dict[str, set[str]] = defaultdict(set)
    for step, trial in solos.items():
        for path, line in trial.libraries.items():
            if line != STARTUP and not files.is_python(path):
                loaders[path].add(step)
                if path in trial.global_scope:
                    globally[path].add(step)
    weights: dict[tuple[str, str], float] = defaultdict(float)
    for (referrer, provider), (weight, is_unique) in _overlaps(loaders, globally, files).items():
        firsts = (loaders if is_unique else globally)[provider] - loaders[referrer]
        for pair in itertools.product(firsts, loaders[referrer] - loaders[provider]):
            weights[pair] += weight
    names = {step: served(trial, files) for step, trial in solos.items()}
    for first, second in itertools.permutations(solos, 2):
        for name in names[first].keys() & names[second].keys():
            paths = names[first][name], names[second][name]
            if paths[0] != paths[1] and not files.identical(*paths):
                weights[first, second] += _SAME_NAME
    chosen, counts = [], Counter[str]()
    for pair in sorted(weights, key=lambda pair: (-weights[pair], pair)):
        if weights[pair] >= 1 and counts[pair[1]] < PAIRS_A_STEP:
            counts[pair[1]] += 1
            chosen.append(pair)
    return chosen


def reverse_may_differ(solos: Sequence[Run]) -> bool:
    """Whether a trace of these steps in reverse could show what one in this order does not.

    A shared name or a unique symbol shows either way round. What a step does to the lookups of
    others shows only after it: it may add to the global scope, or be the first to load a library
    that they share, and serve that one's references itself.
    """
    earlier: set[str] = set()
    for trial in solos:
        adds_to_scope = any(line != STARTUP for line in trial.global_scope.values())
        shared = (each for each in trial.bindings if each.referrer in earlier)
        serves_shared = any(
            each.provider not in earlier and not is_libstdcxx(each.referrer) for each in shared
        )
        if earlier and (adds_to_scope or serves_shared):
            return True
        earlier.update(trial.libraries)
    return False


def _overlaps(
    loaders: Mapping[str, set[str]], globally: Mapping[str, set[str]], files: Files
) -> dict[tuple[str, str], tuple[float, bool]]:
    """For each (referrer, provider), how much could move, and whether from any scope."""
    offers: dict[str, list[str]] = defaultdict(list)
    for path in loaders:
        table = files.symbols(path)
        for name in table.defined if globally.get(path) else table.unique:
            offers[name].append(path)
    found: dict[tuple[str, str], float] = defaultdict(float)
    for path in loaders:
        for name in offers.keys() & files.symbols(path).names:
            for provider in offers[name]:
                if loaders[provider] != loaders[path]:
                    found[path, provider] += _STANDARD_WEIGHT if is_standard(name) else 1
    return {pair: (weight, not globally.get(pair[1])) for pair, weight in found.items()}
