"""Turn the changes that cure a reproducer into remedies, by trying them on the whole set."""

import contextlib
import itertools
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as replace_field

from msgspec.structs import replace

from envdoctor.diagnose.ranking import hypotheses
from envdoctor.environment.variables import shown
from envdoctor.errors import Stopped
from envdoctor.pipeline.findings import finding_id
from envdoctor.pipeline.investigate import Diagnosis, passes
from envdoctor.pipeline.study import Study
from envdoctor.pipeline.versions import Releases
from envdoctor.probe import script
from envdoctor.remedy import separate
from envdoctor.remedy.change import Change, Rank, combine
from envdoctor.report.record import Remedy
from envdoctor.search.covering import Covering
from envdoctor.search.model import Failure, Order

MOST_RECIPES = 8
MOST_VERIFIED = 2
STEPS_PASTED = 4  # of more, only those that the change is about are shown
PARTIAL = "It removes this failure, but the whole set still fails for another finding."
ORDER_COST = "None, but a tool that sorts imports can undo it."


@dataclass
class Treatment:
    """All the diagnoses that make one finding, and what was tried for it."""

    diagnoses: list[Diagnosis]
    rule: str | None = None
    remedies: list[Remedy] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)

    @property
    def failures(self) -> list[Failure]:
        return [diagnosis.failure for diagnosis in self.diagnoses]


def treat(treatments: Sequence[Treatment], study: Study, releases: Releases | None) -> None:
    if treatments:
        with contextlib.suppress(Stopped):
            _Clinic(treatments, study, releases).run()


class _Clinic:
    def __init__(
        self, treatments: Sequence[Treatment], study: Study, releases: Releases | None
    ) -> None:
        self._treatments, self._study, self._releases = treatments, study, releases
        self._bench, self._problem = study.bench, study.problem
        self._lines = tuple(
            line for line in study.problem.lines if line not in study.explorer.excused
        )
        self._steps = study.steps
        self._failures = [failure for treatment in treatments for failure in treatment.failures]
        self._repeats = max(failure.tally.repeats for failure in self._failures)

    def run(self) -> None:
        options = [self._options(treatment) for treatment in self._treatments]
        is_single = len(options) == 1
        verified: list[Remedy] = []
        try:
            for recipe in self._recipes(options):
                is_enough = len(verified) >= (MOST_VERIFIED if is_single else 1)
                if not is_enough or (is_single and recipe[0].pins):
                    verified += self._verify(recipe)
            if not verified and not any(failure.alone for failure in self._failures):
                pairs = zip(self._treatments, options, strict=True)
                cures = [(treatment, own[0]) for treatment, own in pairs if own and not is_single]
                verified += (cures and self._separately(cures)) or self._separately([])
        finally:
            for treatment, own in zip(self._treatments, options, strict=True):
                treatment.remedies += verified
                if not is_single and not verified:
                    treatment.remedies += [
                        replace(self._to_paste(change, self._steps, False), caveat=PARTIAL)
                        for change in own[:1]
                    ]

    def _options(self, treatment: Treatment) -> list[Change]:
        explorer = self._study.explorer
        cures = {c.summary: c for diagnosis in treatment.diagnoses for c in diagnosis.cures}
        options = sorted(cures.values(), key=lambda change: change.rank)
        if treatment.rule:
            options.insert(
                0, Change(treatment.rule[0].upper() + treatment.rule[1:], ORDER_COST, Rank.ORDER)
            )
        elif explorer.passing_order(self._steps) and not treatment.failures[0].alone:
            options.insert(0, Change("Import in the safe order", ORDER_COST, Rank.ORDER))
        elif not treatment.failures[0].alone and len(self._steps) > 1:
            is_all = self._study.every_order and len(self._treatments) == 1
            treatment.tried.append("every import order" if is_all else "other import orders")
        useless = (
            c.summary for d in treatment.diagnoses for c in d.useless if c.summary not in cures
        )
        treatment.tried += [summary[0].lower() + summary[1:] for summary in dict.fromkeys(useless)]
        if self._releases:
            found, failed = self._releases.find(treatment.diagnoses, self._whole_passes)
            options += found
            treatment.tried += failed
        return options

    def _whole_passes(self, change: Change) -> bool:
        """With other findings standing, the whole set can only be tried in a recipe."""
        return len(self._treatments) > 1 or self._holds(change, self._steps, self._failures)

    def _recipes(self, options: list[list[Change]]) -> Iterator[tuple[Change, ...]]:
        if len(options) == 1:
            return ((change,) for change in options[0])
        every = itertools.islice(itertools.product(*(own[:3] for own in options)), 1000)
        return iter(sorted(every, key=lambda recipe: sum(c.rank for c in recipe))[:MOST_RECIPES])

    def _verify(self, recipe: tuple[Change, ...]) -> list[Remedy]:
        pairs = list(zip(self._treatments, recipe, strict=True))
        avoided = [f for treatment, c in pairs if c.rank == Rank.ORDER for f in treatment.failures]
        change = combine(recipe)
        if not (steps := self._order_avoiding(avoided)):
            return []
        lines = change.apply(
            (*steps, *(line for line in self._problem.checks if line in self._lines))
        )
        job = self._bench.plain(self._bench.job(lines, change.variables))
        rest = [failure for failure in self._failures if failure not in avoided]
        if self._holds(change, steps, rest) and self._bench.run_alone(job).passed:
            return [self._remedy(change, steps, lines, bool(avoided))]
        if len(recipe) == 1:
            summary = change.summary[0].lower() + change.summary[1:]
            self._treatments[0].tried.append(f"{summary} (another line then fails)")
        return []

    def _holds(self, change: Change, steps: Order, failures: Sequence[Failure]) -> bool:
        """Whether the whole set passes with the change, and each of these reproducers too."""
        whole = self._whole(steps)
        known = self._study.explorer.results.get(whole)
        if change.apply(whole) == whole and not change.variables and known and self._repeats == 1:
            return known.passed
        jobs = [
            self._bench.job(change.apply(lines), change.variables)
            for lines in dict.fromkeys((whole, *(failure.lines for failure in failures)))
        ]
        trials = self._bench.stream(jobs, lambda job: job)
        is_passing = all(trial.passed for _, trial in trials)
        return is_passing and all(passes(self._study, job, self._repeats - 1) for job in jobs)

    def _order_avoiding(self, failures: Sequence[Failure]) -> Order | None:
        explorer = self._study.explorer
        if (
            failures
            and len(failures) == len(self._failures)
            and (safe := explorer.passing_order(self._steps))
        ):
            return safe
        bans = [tuple(n for n in f.pattern if n in self._steps) for f in failures if not f.helpers]
        needs = explorer.failures.needs if failures else self._problem.needs
        brings = explorer.failures.brings if failures else {}
        return Covering(self._steps, needs, brings).complete_order(bans)

    def _remedy(self, change: Change, steps: Order, lines: Order, is_reordered: bool) -> Remedy:
        variables = shown(self._bench.environment) | dict(change.variables)
        if change.pins and self._releases:
            command = self._releases.command(change.pins, lines, variables)
        else:
            command = script.command(self._bench.python.path, lines, variables)
        caveat = self._lingering(steps) if change.rank == Rank.ORDER else None
        pasted = self._to_paste(change, steps, is_reordered)
        return replace(pasted, verified=True, command=command, caveat=caveat)

    def _to_paste(self, change: Change, steps: Order, is_reordered: bool) -> Remedy:
        lines = (*steps, *self._problem.checks)
        wrapped = {next((n for n in lines if n in wrap.targets), "") for wrap in change.wraps}
        wanted = set(steps)
        has_rules = all(treatment.rule for treatment in self._treatments)
        if len(steps) > STEPS_PASTED and (has_rules or not is_reordered):
            wanted &= {line for each in self._failures for line in (*each.pattern, *each.helpers)}
        python = change.apply([line for line in lines if line in wanted | wrapped])
        shell = [self._releases.advice(change.pins)] if change.pins and self._releases else []
        shell += [
            f"export {name}={shlex.quote(value)}" if value else f"unset {name}"
            for name, value in change.variables.items()
            if not (change.pins and name == "PYTHONPATH")
        ]
        return Remedy(
            summary=change.summary,
            verified=False,
            command=None,
            cost=change.cost,
            shell=tuple(shell),
            python=python if is_reordered or change.prelude or change.wraps else (),
        )

    def _lingering(self, steps: Order) -> str | None:
        """Another order often only moves the damage, to code that no exercise reaches."""
        study = self._study
        ids = {finding_id(treatment.diagnoses[0].hypothesis) for treatment in self._treatments}
        whole = self._whole(steps)
        trial = study.lab.trials.get(whole)
        if not trial or not trial.trace:
            trial = self._bench.run_alone(replace_field(self._bench.job(whole), traced=True))
        if any(each.risk and finding_id(each) in ids for each in hypotheses(study.case(trial))):
            return "The libraries still clash in this order, so calls that were not tried may fail."
        return None

    def _separately(self, cures: Sequence[tuple[Treatment, Change]]) -> list[Remedy]:
        """Apply these cures, and split the lines over what is left."""
        bench, unfold = self._bench, self._study.explorer.failures.unfold
        cured = [failure for treatment, _ in cures for failure in treatment.failures]
        avoided = [f for treatment, c in cures if c.rank == Rank.ORDER for f in treatment.failures]
        change = combine([*(change for _, change in cures), separate.CHANGE])
        if change.pins or not (steps := self._order_avoiding(avoided)):
            return []
        patterns = [failure.pattern for failure in self._failures if failure not in cured]
        parts = separate.partition(self._problem, self._whole(steps), patterns, unfold)
        jobs = (bench.job(change.apply(part), change.variables) for part in parts)
        own = [[line for line in part if line not in self._problem.exercises] for part in parts]
        if (
            not all(own)
            or not own[1:]
            or not all(passes(self._study, j, self._repeats) for j in jobs)
        ):
            return []
        lines = separate.in_separate_processes([change.apply(part) for part in own])
        if not bench.run_alone(bench.plain(bench.job(lines, change.variables))).passed:
            return []
        return [replace(self._remedy(change, steps, lines, False), python=lines)]

    def _whole(self, steps: Order) -> Order:
        return tuple(line for line in self._problem.with_exercises(steps) if line in self._lines)
