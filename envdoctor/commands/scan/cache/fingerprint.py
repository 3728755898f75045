"""What a scan runs under, apart from files: the variables, the interpreter and the machine."""

import os
import shutil
from collections.abc import Iterator, Sequence

import msgspec

from envdoctor.english import listed
from envdoctor.environment.machine import cpu_features, gpu_driver, has_gpu
from envdoctor.environment.variables import lasting_variables
from envdoctor.model.environment import Interpreter
from envdoctor.storage import short_digest

# A hint is the start of a value's digest. It is long enough to tell which variable has changed,
# and too short to test a guess at a password.
HINT_DIGITS = 3
MOST_NAMED = 12


class Setting(msgspec.Struct, frozen=True):
    digest: str  # of the whole, which alone decides
    variables: dict[str, str]  # a hint of each value
    facts: dict[str, str]  # a digest of each, under the name that the user is told

    def differences(self, earlier: "Setting") -> Iterator[str]:
        yield from (name for name in self.facts if self.facts[name] != earlier.facts.get(name))
        if names := self.changed_variables(earlier):
            yield listed([f"${name}" for name in names], MOST_NAMED)

    def changed_variables(self, earlier: "Setting") -> list[str]:
        names = sorted({*self.variables, *earlier.variables})
        return [name for name in names if self.variables.get(name) != earlier.variables.get(name)]


def current_setting(python: Interpreter, ignores: Sequence[str]) -> Setting:
    variables = lasting_variables(os.environ, ignores)
    facts = {
        "the interpreter or its search path": python,
        "the CPU": sorted(cpu_features()),
        "the GPU": (gpu_driver(), has_gpu()),
        "the display": ("DISPLAY" in os.environ, shutil.which("Xvfb")),
    }
    return Setting(
        short_digest((facts, variables)),
        {name: short_digest(value)[:HINT_DIGITS] for name, value in variables.items()},
        {name: short_digest(value) for name, value in facts.items()},
    )
