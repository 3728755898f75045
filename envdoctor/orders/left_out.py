"""The failures that do not count, because envdoctor chose the line and the user never would."""

from dataclasses import dataclass

from envdoctor.mechanisms import api_mismatch
from envdoctor.mechanisms.ranking import best_guess
from envdoctor.model.trial import Trial
from envdoctor.model.workload import Order, Role
from envdoctor.source.names import label
from envdoctor.source.native_modules import is_private
from envdoctor.steps.target import Target


@dataclass(frozen=True)
class LeftOut:
    trial: Trial  # in which it failed: alone, or beside other parts of its own package
    is_worth_a_warning: bool = True


def left_out_alone(trial: Trial, target: Target) -> LeftOut | None:
    """Leave out a line that fails by itself, unless its native code or release is at fault."""
    selection, line = target.selection, trial.lines[-1]
    if line in selection.optional:
        return _optional_module_left_out(trial, target)
    role = target.script.step(line).role
    is_our_choice = role is Role.EXERCISE or (selection.discovered and role is Role.STEP)
    may_be_caught = line in selection.caught
    if not is_our_choice and not may_be_caught:
        return None
    guess = best_guess(target.evidence(trial, {}, alone=True))
    is_caught = may_be_caught and trial.exception
    is_explained = guess.mechanism.is_native or guess.mechanism is api_mismatch.MECHANISM
    is_at_fault = trial.outcome == "signal" or (is_explained and not is_caught)
    if is_at_fault and not guess.lacks_device:
        return None
    return LeftOut(trial)


def rival_part(lines: Order, target: Target) -> str | None:
    """Return the optional module to do without, where one package's lines fail together.

    A package that ships several builds of one extension loads only one of them.
    """
    selection, script = target.selection, target.script
    owners = {selection.owners.get(script.step(line).owner or line) for line in lines}
    if len(lines) == 1 or len(owners) > 1 or None in owners:
        return None
    return next((line for line in reversed(lines) if line in selection.optional), None)


def _optional_module_left_out(trial: Trial, target: Target) -> LeftOut | None:
    """Leave out an optional module, unless its failure is a fault.

    A private module may need its package to prepare it, or be built for another CPU.
    """
    is_public = not is_private(label(trial.lines[-1]))
    if trial.signal == "SIGILL":
        return LeftOut(trial, is_worth_a_warning=False)
    if trial.outcome == "signal":
        return None if is_public else LeftOut(trial)
    evidence = target.evidence(trial, {}, alone=True)
    is_broken = best_guess(evidence).mechanism.is_native and not evidence.missing_file
    return LeftOut(trial, is_worth_a_warning=is_public and is_broken)
