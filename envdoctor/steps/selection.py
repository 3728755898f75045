"""What a scan is asked to try: the steps given, those in a file, or all that is installed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envdoctor.english import listed
from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import check_syntax
from envdoctor.environment.metadata import Distribution
from envdoctor.errors import UsageError
from envdoctor.model.workload import Order
from envdoctor.request import Request
from envdoctor.source import native_modules
from envdoctor.source.names import label
from envdoctor.source.program_order import OwnOrder, Variable
from envdoctor.steps.arguments import MOST_STEPS, is_skipped, resolve_steps, tidy
from envdoctor.steps.from_file import Sources
from envdoctor.steps.from_script import ScriptSteps


@dataclass(frozen=True)
class Selection:
    steps: Order = ()
    then: Order = ()
    discovered: bool = False  # the user never named them, so an ordinary failure is a warning
    caught: frozenset[str] = frozenset()  # in a script that may catch any error from them
    orders: tuple[Order, ...] = ()  # if set, only these are tried
    scripts: tuple[ScriptSteps, ...] = ()  # that steps were taken from
    own_orders: tuple[OwnOrder, ...] = ()  # of scripts or of a program, which place the settings
    judged: tuple[Order, ...] = ()  # if set, a failure that is in none of these is only a warning
    names: Mapping[str, str] = field(default_factory=dict)  # for steps too long to quote
    owners: Mapping[str, str] = field(default_factory=dict)  # a discovered step: its distribution
    optional: frozenset[str] = frozenset()  # steps for an optional part of a package, or of Python
    doubtful: Order = ()  # steps that have failed once already, as they were discovered
    skipped: Mapping[str, str] = field(default_factory=dict)  # a name: why it has no step
    notices: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()  # that were read to make it

    def settings_before(self, code: str) -> list[Variable]:
        """Return the settings that are steps of their own, and that this step needs."""
        for own in self.own_orders:
            for step in own.steps:
                if step.code == code:
                    return [own.settings[line] for line in step.needs]
        return []


@dataclass(frozen=True)
class Wanted:
    """A selection whose distributions have yet to be turned into imports, which takes trials."""

    named: tuple[str | Distribution, ...]
    offered: tuple[Distribution, ...]  # each is a step only if it loads native code
    variables: Mapping[str, str]  # that a script sets for itself
    selection: Selection  # with no steps yet
    judges_own_order: bool
    skips: Callable[[str], bool]  # whether the user has asked to leave a module out

    @property
    def steps(self) -> tuple[str | Distribution, ...]:
        return (*self.named, *self.offered)


def read_request(request: Request, installed: Installed) -> Wanted:
    sources = Sources(installed, request.config.skip)
    for file in request.sources:
        sources.read(file)
    words = request.steps
    checks = [*sources.then, *request.then]
    is_given = bool(request.steps or request.sources)
    if not is_given:
        words = request.config.steps
        checks = [*request.config.exercises, *checks]
    named = [*resolve_steps(words, installed), *sources.steps]
    then = tidy(checks)
    # A plain `import x` is valid in any Python, so only the other lines are checked.
    code = [line for line in (*named, *then) if isinstance(line, str) and label(line) == line]
    check_syntax(installed.python, code)
    is_bare = not is_given and not named
    if request.own_order and not named and not sources.scripts:
        raise UsageError("--own-order needs an order: name the packages, or give --from SCRIPT")
    if is_bare:
        offered, skipped = native_modules.native_distributions(installed)
    else:
        offered, skipped = sources.required, {}
    unwanted = [package for package in offered if is_skipped(package, sources.skip, installed)]
    offered = [distribution for distribution in offered if distribution not in unwanted]
    count = sum(bool(distribution.native_files) for distribution in offered)
    if count > MOST_STEPS:
        raise UsageError(
            f"{count} native packages are over the limit of {MOST_STEPS}; name the packages, or "
            "give --from SCRIPT"
        )
    scripts = tuple(sources.scripts)
    selection = Selection(
        then=tuple(then),
        discovered=is_bare,
        caught=frozenset(step for script in scripts for step in script.caught),
        scripts=scripts,
        own_orders=tuple(script.order for script in scripts),
        skipped={distribution.name: "you asked to skip it" for distribution in unwanted} | skipped,
        notices=(*sources.notices, *_unmatched_skips(sources.skip, named, installed)),
        files=tuple(sources.files),
    )
    return Wanted(
        named=tuple(step for step in named if not is_skipped(step, sources.skip, installed)),
        offered=tuple(offered),
        variables={
            name: value for script in scripts for name, value in script.order.variables.items()
        },
        selection=selection,
        judges_own_order=bool(named) and (request.own_order or request.config.own_order),
        skips=lambda module: is_skipped(f"import {module}", sources.skip, installed),
    )


def _unmatched_skips(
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
