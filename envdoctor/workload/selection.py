"""What a scan is asked to try: the steps given, those in a file, or all that is installed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envdoctor.english import listed
from envdoctor.environment.distributions import Installed
from envdoctor.environment.interpreter import check_syntax
from envdoctor.environment.metadata import Distribution
from envdoctor.model.workload import Order
from envdoctor.workload import discovery
from envdoctor.workload.lines import label
from envdoctor.workload.request import Request
from envdoctor.workload.sources import Sources
from envdoctor.workload.steps import is_skipped, resolve_steps, tidy


@dataclass(frozen=True)
class Selection:
    steps: Order = ()
    then: Order = ()
    discovered: bool = False  # the user never named them, so an ordinary failure is a warning
    optional: frozenset[str] = frozenset()  # in a script that may catch any error from them
    orders: tuple[Order, ...] = ()  # if set, only these are tried
    script: str | None = None  # whose own order `steps` is
    names: Mapping[str, str] = field(default_factory=dict)  # for steps too long to quote
    notices: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()  # that were read to make it


@dataclass(frozen=True)
class Wanted:
    """A selection whose distributions have yet to be turned into imports, which takes trials."""

    named: tuple[str | Distribution, ...]
    offered: tuple[Distribution, ...]  # each is a step only if it loads native code
    variables: Mapping[str, str]  # that a script sets for itself
    selection: Selection  # with no steps yet

    @property
    def steps(self) -> tuple[str | Distribution, ...]:
        return (*self.named, *self.offered)


def read_request(request: Request, installed: Installed) -> Wanted:
    sources = Sources(installed, request.config.skip)
    for file in request.sources:
        sources.read(file)
    words, checks = request.steps, [*sources.then, *request.then]
    is_given = bool(request.steps or request.sources)
    if not is_given:
        words, checks = request.config.steps, [*request.config.exercises, *checks]
    named = [*resolve_steps(words, installed), *sources.steps]
    then = tidy(checks)
    code = [line for line in (*named, *then) if isinstance(line, str) and label(line) == line]
    check_syntax(installed.python, code)
    is_bare = not is_given and not named
    offered = discovery.native_distributions(installed) if is_bare else sources.required
    is_one_script = len(request.sources) == 1 and not request.steps
    selection = Selection(
        then=tuple(then),
        discovered=is_bare,
        optional=frozenset(sources.optional),
        script=sources.script if is_one_script else None,
        notices=(*sources.notices, *_idle_skips(sources.skip, named, installed)),
        files=tuple(sources.files),
    )
    return Wanted(
        tuple(step for step in named if not is_skipped(step, sources.skip, installed)),
        tuple(step for step in offered if not is_skipped(step, sources.skip, installed)),
        sources.variables,
        selection,
    )


def _idle_skips(
    skip: Sequence[str], named: Sequence[str | Distribution], installed: Installed
) -> Iterator[str]:
    unmatched = [
        name
        for name in skip
        if not installed.named(name)
        and not installed.providing(name)
        and not any(is_skipped(step, [name], installed) for step in named)
    ]
    if unmatched:
        yield f"Not skipped, as no package has that name: {listed(unmatched)}."
