"""How a failure can be had again, and how often it came."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envdoctor.changes import shell
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.diagnose.script_case import ScriptCase
from envdoctor.english import listed
from envdoctor.environment.variables import shown
from envdoctor.model.candidate import Candidate
from envdoctor.model.hypothesis import Inherited
from envdoctor.model.trial import Run
from envdoctor.model.workload import Order
from envdoctor.probe.script.plain import hang_seconds, reproducing_lines
from envdoctor.replay.command_case import CommandCase
from envdoctor.report.record import Kind, Stage
from envdoctor.report.remedy import is_fixed
from envdoctor.report.repro_script import portable_script
from envdoctor.search.rules import fails_in_every_order
from envdoctor.steps.target import Target

NO_PTRACE = "ptrace is not allowed here, so there is no native stack"


class Reproduction(NamedTuple):
    """These are fields of a finding."""

    steps: Order = ()
    reproducer: str | None = None
    script: str | None = None
    kind: Kind | None = None
    stage: Stage | None = None
    failed_runs: int | None = None
    runs: int | None = None
    also: tuple[Order, ...] = ()


def reproduction_of(diagnosis: Diagnosis) -> Reproduction:
    case = diagnosis.case
    if isinstance(case, CommandCase):
        failed_runs, runs = case.measured or (None, None)
        return Reproduction(failed_runs=failed_runs, runs=runs)
    if not isinstance(case, ScriptCase):
        return Reproduction(diagnosis.lines)
    target, guilty = case.search.target, _guilty_variables(diagnosis)
    # With an alarm, a hang ends by itself where no `timeout` stands in front of the script.
    alarmed = dataclasses.replace(case.failed, survives_sigterm=case.failed.outcome == "hang")
    code = reproducing_lines(case.lines, alarmed, target.request.config.timeout)
    return Reproduction(
        steps=case.lines,
        reproducer=reproducer(case.lines, case.failed, target, guilty),
        script=portable_script(code, case.evidence.run, _variables(target, guilty), target.files),
        kind=_kind(case, diagnosis),
        stage=_stage(case),
        failed_runs=case.tally().failed,
        runs=case.tally().runs,
        also=tuple(other.lines for other in diagnosis.others),
    )


def reproducer(lines: Order, failed: Run, target: Target, guilty: Sequence[str] = ()) -> str:
    """Return a command that sets the `guilty` variables, and those that are always shown."""
    timeout = target.request.config.timeout
    return shell.command(
        target.environment.interpreter.path,
        reproducing_lines(lines, failed, timeout),
        _variables(target, guilty),
        hang_seconds(failed, timeout),
    )


def remarks_on(diagnosis: Diagnosis, candidates: Sequence[Candidate]) -> Iterator[str]:
    if not isinstance(diagnosis.case, ScriptCase):
        return
    target, guilty = diagnosis.case.search.target, _guilty_variables(diagnosis)
    if secret := [name for name in diagnosis.secret_variables if name not in guilty]:
        yield (
            f"The reproducer also needs {listed(secret)} to be set as it was "
            "here; the value is not shown."
        )
    if gaps := list(_missing_evidence(diagnosis.evidence.run)):
        yield f"Missing evidence: {'; '.join(gaps)}."
    if any(target.script.step(line).device == "display" for line in diagnosis.lines):
        yield "The reproducer opens a window, so it needs a display, or xvfb-run."
    hypothesis = diagnosis.hypothesis
    is_worth_a_release = hypothesis.mechanism.is_native and hypothesis.blame
    has_an_exercise = any(line in target.entries for line in diagnosis.lines)
    if has_an_exercise and is_worth_a_release and not is_fixed(candidates):
        yield "Another release may cure it. `envdoctor fix` on your own program tries some."


def _variables(target: Target, guilty: Sequence[str]) -> dict[str, str]:
    variables = target.environment.variables
    return shown(variables) | {name: variables[name] for name in guilty}


def _guilty_variables(diagnosis: Diagnosis) -> list[str]:
    difference = diagnosis.hypothesis.difference
    return [difference.name] if isinstance(difference, Inherited) else []


def _kind(case: ScriptCase, diagnosis: Diagnosis) -> Kind:
    if case.failure.helpers:
        return "only-after-another"
    if case.failure.alone:
        return "alone"
    if fails_in_every_order([case.failure for case in diagnosis.script_cases], case.search.known):
        return "every-order"
    return "after-another"


def _stage(case: ScriptCase) -> Stage:
    if case.failure.at_exit:
        return "exit"
    return "step" if case.lines[-1] in case.search.known.problem.steps else "exercise"


def _missing_evidence(run: Run) -> Iterator[str]:
    if not run.trace:
        yield "the loader gave no trace, so only the memory map was compared"
    elif not run.bindings:
        yield "the loader logs no symbol bindings, so they were worked out from the files"
    if run.ptrace_denied and run.outcome in ("signal", "hang"):
        yield NO_PTRACE
