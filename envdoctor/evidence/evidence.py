"""An observation together with what differs from its twin, each part worked out once."""

import functools
import os
from dataclasses import dataclass

from envdoctor.evidence import messages
from envdoctor.evidence.moves import Group, find_moves
from envdoctor.evidence.observation import Observation
from envdoctor.evidence.shadows import Shadow, find_shadows
from envdoctor.evidence.suspects import Suspect, rank_suspects
from envdoctor.model.change import State
from envdoctor.model.hypothesis import Altered, Difference, Moved, Shadowed
from envdoctor.model.trial import STARTUP

MOST_SUSPECTS = 12


@dataclass(frozen=True, eq=False)
class Evidence(Observation):
    guilty: frozenset[str] = frozenset()  # symbols shown by experiment to cause the failure

    @functools.cached_property
    def shadows(self) -> list[Shadow]:
        return list(find_shadows(self))

    @functools.cached_property
    def moves(self) -> list[Group]:
        return find_moves(self, self.shadows)

    @functools.cached_property
    def all_suspects(self) -> list[Suspect]:
        """Likeliest first. Once some symbols are known to be guilty, no other counts."""
        groups = self.moves
        if self.guilty:
            groups = [part for group in groups if (part := group.only(self.guilty)).moves]
        return rank_suspects(self, groups)

    @property
    def suspects(self) -> list[Suspect]:
        return self.all_suspects[:MOST_SUSPECTS]

    @functools.cached_property
    def unresolved(self) -> messages.Unresolved | None:
        if self.run.passed:
            return None
        return messages.unresolved(self.text)

    @functools.cached_property
    def differences(self) -> set[Difference]:
        return {
            *(group.difference for group in self.moves),
            *(shadow.difference for shadow in self.shadows),
            *map(Altered, self._altered()),
        }

    def lines_behind(self, difference: Moved | Shadowed) -> set[str]:
        """The line that brought the culprit, and the line that it displaced something from."""
        if isinstance(difference, Moved):
            culprit = difference.new
            victims = [group.line for group in self.moves if group.difference == difference]
        else:
            culprit = difference.winner
            victims = [each.line for each in self.shadows if each.difference == difference]
        return set(filter(None, map(self.line, (self.libraries.get(culprit, STARTUP), *victims))))

    def _altered(self) -> list[State | str]:
        """What the lines before the failing one have left changed."""
        usual: dict[State | str, object] = {
            State.FLOAT_MODE: "default",
            State.DLOPEN_FLAGS: os.RTLD_NOW,
        }
        usual.update(self.variables.items())
        state = dict(usual)
        for effects in self.run.effects[: self.run.at]:
            state.update(effects.variables.items())
            if effects.float_mode is not None:
                state[State.FLOAT_MODE] = effects.float_mode
            if effects.dlopen_flags is not None:
                state[State.DLOPEN_FLAGS] = effects.dlopen_flags
        return [what for what, value in state.items() if value != usual.get(what)]
