"""The changes that may cure a failure of the command, best first. Each has passed on the replay."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from envdoctor.fixes.aim import aim, packages_of
from envdoctor.fixes.invasiveness import invasiveness
from envdoctor.investigate.causes import Diagnosis
from envdoctor.investigate.examine import Examination
from envdoctor.investigate.faults import Fault
from envdoctor.investigate.options import Option, changes_to_try, find_options, option_from
from envdoctor.investigate.orders import Search
from envdoctor.investigate.releases import Releases, ReleaseSearch
from envdoctor.model.change import Change, OnImport, Reorder, Rule
from envdoctor.model.experiment import TRACED
from envdoctor.model.hypothesis import Altered, Moved, Shadowed
from envdoctor.model.workload import Order
from envdoctor.probe.runner import Runner
from envdoctor.workload.lines import names_in


@dataclass(frozen=True)
class Cure:
    option: Option
    aimed: tuple[Change, ...]  # as it reaches the command
    packages: frozenset[str]  # all that take part in the failure
    fault: Fault | None = None  # of the replay, that it cures there
    fails_an_exercise: bool = False  # which the program may well do without

    @property
    def is_code(self) -> bool:
        """Whether a patch or the hook can hold it. A variable or a release is left to the user."""
        return all(isinstance(change, OnImport) for change in self.aimed)


def cures_of_fault(fault: Fault, examination: Examination, runner: Runner) -> list[Cure]:
    """For a failure that the replay has too."""
    fixes = examination.fixes
    options = list(find_options(fault, runner).cures)
    if pin := fixes.releases.get(fault, Releases()).pin:
        options.append(Option(pin, fault.first.failure.lines))
    failing = [(*each.helpers, *each.lines) for each in fault.failures]
    cures = _as_cures(options, failing, examination.search)
    return _in_order(
        replace(c, fault=fault, fails_an_exercise=c.option.change in fixes.rejected) for c in cures
    )


def cures_of_command(diagnosis: Diagnosis, runner: Runner) -> list[Cure]:
    """For a failure that only the command has."""
    search, lines = diagnosis.baseline.search, _lines_involved(diagnosis)
    changes = changes_to_try(diagnosis) if diagnosis.hypothesis.mechanism.is_native else []
    changes += _reorders(lines, diagnosis)
    cures: list[Cure] = []
    for change in sorted(changes, key=invasiveness):
        steps = change.order if isinstance(change, Reorder) else search.known.usable_steps
        for order in dict.fromkeys((search.known.with_exercises(steps), steps)):
            experiment = search.target.experiment(order, [change], TRACED)
            trial = runner.run(experiment, "see that a change leaves the imports working")
            if trial.passed:
                option = option_from(change, order, trial, diagnosis)
                is_partial = order != search.known.with_exercises(steps)
                found = _as_cures([option], [lines], search)
                cures += [replace(cure, fails_an_exercise=is_partial) for cure in found]
                break
    return _in_order(cures)


def release_for_command(diagnosis: Diagnosis, runner: Runner) -> Releases:
    search = diagnosis.baseline.search
    return ReleaseSearch(search, runner).find(Fault((diagnosis,)), lambda _: True)


def _as_cures(
    options: Sequence[Option], failing: Sequence[Order], search: Search
) -> Iterator[Cure]:
    script = search.target.script
    owners = [script.step(line).owner or line for lines in failing for line in lines]
    for option in options:
        if aimed := aim(option.change, failing, script):
            yield Cure(option, aimed, packages_of(owners, script))


def _in_order(cures: Iterable[Cure]) -> list[Cure]:
    """One that can be written into the project leaves the program working with no more ado."""
    return sorted(
        cures, key=lambda cure: (not cure.is_code, cure.fails_an_exercise, cure.option.rank)
    )


def _lines_involved(diagnosis: Diagnosis) -> Order:
    """The culprit's step and the victim's. With no cause, the step of the package that crashed."""
    evidence, difference = diagnosis.evidence, diagnosis.hypothesis.difference
    lines = evidence.run.lines
    if isinstance(difference, Moved | Shadowed):
        behind = evidence.lines_behind(difference)
        return tuple(line for line in lines if line in behind)
    if not isinstance(difference, Altered) and (frame := evidence.telling_frame):
        return lines[: evidence.libraries.get(frame.file, len(lines)) + 1]
    return lines


def _reorders(lines: Order, diagnosis: Diagnosis) -> list[Change]:
    """The last of the lines goes before the first, as far as the settings that it needs allow."""
    known, evidence = diagnosis.baseline.search.known, diagnosis.evidence
    loads = [line for line in lines if names_in(line).module]
    is_in_doubt = isinstance(diagnosis.hypothesis.difference, Moved | Shadowed)
    is_unexplained = not diagnosis.hypothesis.difference and not diagnosis.hypothesis.changes
    has_crashed_in_a_package = evidence.telling_frame and evidence.files.party(
        evidence.telling_frame.file
    )
    if len(loads) < 2 or not (is_in_doubt or (is_unexplained and has_crashed_in_a_package)):
        return []
    early, late = loads[0], loads[-1]
    steps = known.usable_steps
    before = steps[: steps.index(early)]
    order = tuple(dict.fromkeys((*before, *known.problem.alone(late), *steps)))
    return [Reorder(order, Rule(late, early))]
