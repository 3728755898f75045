"""What failed and how, in a user's words."""

from typing import NamedTuple

from envdoctor.english import listed, short
from envdoctor.model.trial import Run
from envdoctor.model.workload import Script
from envdoctor.search.records import Failure
from envdoctor.source.names import names_in


class Symptom(NamedTuple):
    verb: str
    detail: str = ""

    @property
    def in_short(self) -> str:
        return self.detail or self.verb

    def after(self, text: str) -> str:
        """Return the text, and then any detail in brackets."""
        if not self.detail:
            return text
        return f"{text} ({self.detail})"


def symptom(run: Run) -> Symptom:
    if run.out_of_memory:
        return Symptom("is killed", "out of memory")
    if run.exception and run.signal:
        return Symptom("fails", f"{run.exception.type}, then {run.signal}")
    if run.exception:
        return Symptom("fails", run.exception.type)
    if run.signal in ("SIGKILL", "SIGTERM"):
        return Symptom("is killed", run.signal)
    if run.signal:
        return Symptom("crashes", run.signal)
    if run.outcome == "hang":
        return Symptom("hangs")
    if run.at == len(run.lines):
        return Symptom("fails", f"status {run.status}")
    return Symptom("ends the process", f"status {run.status}")


def name_of(line: str, script: Script) -> str:
    if name := script.step(line).name:
        return name
    if names_in(line).module:
        return short(line)
    return f"`{short(line)}`"


def what_fails(failure: Failure, run: Run, script: Script) -> str:
    """Return a clause such as "torch crashes after mujoco". An exercise goes by its package."""
    lines = [line for line in failure.lines if not script.step(line).is_setting] or failure.lines
    *names, last = (_public_name(script.step(line).owner or line, script) for line in lines)
    before = [name for name in dict.fromkeys(names) if name != last]
    verb = symptom(run).verb
    if failure.tally.is_intermittent:
        verb = f"sometimes {verb}"
    if run.died_in_pause:
        return f"a background thread {verb} just after {listed([*before, last])}"
    if failure.at_exit:
        return f"Python {verb} at exit after {listed([*before, last])}"
    if failure.helpers:
        helpers = [name_of(step, script) for step in failure.helpers]
        return f"{last} works only after {listed(helpers)}"
    if not failure.alone:
        return f"{last} {verb} after {listed(before) or 'an earlier line'}"
    if names_in(lines[-1]).module:
        return f"{last} {verb} on import"
    return f"{last} {verb} when it is used" if script.step(lines[-1]).owner else f"{last} {verb}"


def _public_name(line: str, script: Script) -> str:
    """Return `torch` for `import torch._dynamo`, which no user has written."""
    name = name_of(line, script)
    return name.partition("._")[0] if names_in(line).module else name
