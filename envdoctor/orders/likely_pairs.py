"""Which pairs of steps are most likely to collide, judging by each one's own run."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

from envdoctor.elf.mangling import is_standard
from envdoctor.evidence.files import Files, is_libstdcxx
from envdoctor.evidence.shadows import served
from envdoctor.model.trial import STARTUP, Run

PAIRS_A_STEP = 2
_SYMBOL_WEIGHT = 1  # a pair that weighs less than this is not worth a trial
_STANDARD_SYMBOL_WEIGHT = 0.05  # every C++ library has some of these
_SAME_NAME_WEIGHT = 1000

Pair = tuple[str, str]


def likely_pairs(solos: Mapping[str, Run], files: Files) -> list[Pair]:
    """Return (first, second) pairs, likeliest first, with at most PAIRS_A_STEP for each second."""
    weights = _weights_of_shared_symbols(solos, files)
    for pair in _pairs_with_clashing_names(solos, files):
        weights[pair] += _SAME_NAME_WEIGHT
    chosen = []
    times_second: Counter[str] = Counter()
    for first, second in sorted(weights, key=lambda pair: (-weights[pair], pair)):
        if weights[first, second] >= _SYMBOL_WEIGHT and times_second[second] < PAIRS_A_STEP:
            times_second[second] += 1
            chosen.append((first, second))
    return chosen


def reverse_may_differ(solos: Sequence[Run]) -> bool:
    """Return whether a trace of these steps in reverse could show what one in this order does not.

    A shared name or a unique symbol shows either way round. What a step does to the lookups of
    others shows only after it: it may add to the global scope, or be the first to load a library
    that they share, and serve that one's references itself.
    """
    earlier: set[str] = set()
    for trial in solos:
        adds_to_scope = any(line != STARTUP for line in trial.global_scope.values())
        shared = (bindings for bindings in trial.bindings if bindings.referrer in earlier)
        serves_shared = any(
            bindings.provider not in earlier and not is_libstdcxx(bindings.referrer)
            for bindings in shared
        )
        if earlier and (adds_to_scope or serves_shared):
            return True
        earlier.update(trial.libraries)
    return False


def _pairs_with_clashing_names(solos: Mapping[str, Run], files: Files) -> Iterator[Pair]:
    """Yield a pair for each library name that leads its two steps to different files."""
    names = {step: served(trial, files) for step, trial in solos.items()}
    for first, second in itertools.permutations(solos, 2):
        for name in names[first].keys() & names[second].keys():
            one, other = names[first][name], names[second][name]
            if one != other and not files.identical(one, other):
                yield first, second


def _weights_of_shared_symbols(solos: Mapping[str, Run], files: Files) -> defaultdict[Pair, float]:
    """Return, for each (first, second), how much the second step could take from the first."""
    loaders: dict[str, set[str]] = defaultdict(set)  # the steps that load each library
    global_loaders: dict[str, set[str]] = defaultdict(set)  # and put it in the global scope
    for step, trial in solos.items():
        for path, line in trial.libraries.items():
            if line != STARTUP and not files.is_python(path):
                loaders[path].add(step)
                if path in trial.global_scope:
                    global_loaders[path].add(step)
    weights: defaultdict[Pair, float] = defaultdict(float)
    for (referrer, provider), weight in _overlaps(loaders, global_loaders, files).items():
        # A provider that is never in the global scope offers unique symbols, however it is loaded.
        offering = global_loaders.get(provider) or loaders[provider]
        firsts = offering - loaders[referrer]
        seconds = loaders[referrer] - loaders[provider]
        for pair in itertools.product(firsts, seconds):
            weights[pair] += weight
    return weights


def _overlaps(
    loaders: Mapping[str, set[str]], global_libraries: Container[str], files: Files
) -> dict[tuple[str, str], float]:
    """Return, for each (referrer, provider), the weight of the symbols that could move."""
    providers: dict[str, list[str]] = defaultdict(list)
    for path in loaders:
        table = files.symbols(path)
        offered = table.defined if path in global_libraries else table.unique
        for name in offered:
            providers[name].append(path)
    weights: dict[tuple[str, str], float] = defaultdict(float)
    for referrer in loaders:
        for name in providers.keys() & files.symbols(referrer).names:
            for provider in providers[name]:
                if loaders[provider] != loaders[referrer]:
                    weights[referrer, provider] += _weight_of(name)
    return weights


def _weight_of(symbol: str) -> float:
    return _STANDARD_SYMBOL_WEIGHT if is_standard(symbol) else _SYMBOL_WEIGHT
