"""An observation together with what differs from its twin, each part worked out once."""

import functools
import os
from dataclasses import dataclass, replace

from envdoctor.environment.overwrites import Overwrite, overwrite_of, rival_claims
from envdoctor.environment.packages import Need
from envdoctor.evidence import loader_errors
from envdoctor.evidence.exceptions import is_ordinary
from envdoctor.evidence.known_messages import Match, find_matches
from envdoctor.evidence.moves import Group, find_moves
from envdoctor.evidence.namesake import Namesake, find_namesake
from envdoctor.evidence.observation import Observation
from envdoctor.evidence.shadows import Shadow, find_shadows
from envdoctor.evidence.suspects import Suspect, rank_suspects
from envdoctor.evidence.swallowed import swallowed_load
from envdoctor.evidence.symbol_owner import Owner, owner_of
from envdoctor.evidence.unmet import unmet_needs
from envdoctor.model.change import State
from envdoctor.model.hypothesis import Altered, Difference, Inherited, Moved, Shadowed
from envdoctor.model.trial import STARTUP, FailedLoad

MOST_SUSPECTS = 12


@dataclass(frozen=True, eq=False)
class Evidence(Observation):
    guilty: frozenset[str] = frozenset()  # symbols shown by experiment to cause the failure

    @functools.cached_property
    def shadows(self) -> list[Shadow]:
        return list(find_shadows(self))

    @functools.cached_property
    def moves(self) -> list[Group]:
        """Return those that may be behind the failure. None can make the loader refuse a file."""
        if loader_errors.is_loader_error(self.exception_text):
            return []
        return find_moves(self, self.shadows)

    @functools.cached_property
    def all_suspects(self) -> list[Suspect]:
        """Return the suspects, likeliest first.

        Once some symbols are proven guilty, no other counts.
        """
        groups = self.moves
        if self.guilty:
            groups = [part for group in groups if (part := group.only(self.guilty)).moves]
        return rank_suspects(self, groups)

    @property
    def suspects(self) -> list[Suspect]:
        return self.all_suspects[:MOST_SUSPECTS]

    @functools.cached_property
    def swallowed(self) -> FailedLoad | None:
        return swallowed_load(self)

    @functools.cached_property
    def namesake(self) -> Namesake | None:
        return find_namesake(self)

    @functools.cached_property
    def is_ordinary(self) -> bool:
        """Return whether it ended in an exception that shows no sign of a native cause."""
        return not self.swallowed and is_ordinary(self)

    @property
    def is_plain(self) -> bool:
        """Return whether it ended in an ordinary exception, or with a mere exit status."""
        return self.is_ordinary or self.run.outcome == "exit"

    @functools.cached_property
    def said(self) -> str:
        """Return the output and the swallowed loader errors that bear on the failure.

        An exception that is ordinary, or is the loader's own, says it all, unless a child has
        failed too. A warning counts if it is about a package in which the failure came, or if a log
        shows no failure.
        """
        if self.run.passed:
            return "" if self.run.lines else self.run.output
        is_about_import = any(raised.type == "ImportError" for raised in self.raised)
        has_lost_a_child = self.crash or self.failed_program
        says_it_all = self.is_ordinary and not is_about_import and not has_lost_a_child
        if says_it_all or loader_errors.is_loader_error(self.exception_text):
            return self.exception_text
        folders = [f"/{package}/" for package in self.packages]
        own = [row for row in self.warnings if any(folder in row for folder in folders)]
        hidden = [self.swallowed.message] if self.swallowed else []
        return "\n".join([*hidden, self.text, *own])

    @functools.cached_property
    def loader_said(self) -> str:
        """Return the text in which to look for the loader's error.

        A swallowed one excludes any other.
        """
        if self.swallowed:
            return self.swallowed.message
        return self.said

    @functools.cached_property
    def unresolved(self) -> loader_errors.Unresolved | None:
        error = loader_errors.unresolved(self.loader_said)
        exception = self.run.exception
        is_from_ctypes = not self.swallowed and exception and exception.type == "AttributeError"
        if error and is_from_ctypes:
            # ctypes words it like the loader, but the file that it names is the one that was asked.
            return replace(error, user="", provider=error.user)
        return error

    @functools.cached_property
    def missing_file(self) -> str | None:
        return loader_errors.missing_file(self.loader_said)

    @functools.cached_property
    def owner(self) -> Owner | None:
        """Return the library that should have defined the unresolved symbol."""
        if not self.unresolved:
            return None
        return owner_of(self.unresolved, self)

    @functools.cached_property
    def overwrite(self) -> Overwrite | None:
        """Return the overwrite, if any, of the unresolved symbol's owner or user."""
        installed, error = self.files.installed, self.unresolved
        if not installed or not error:
            return None
        paths = []
        if self.owner:  # two packages may share only the link by which it is found
            link = os.path.join(os.path.dirname(self.owner.path), self.files.name(self.owner.path))
            paths += [link, self.owner.path]
        user = os.path.realpath(error.user)
        if rival_claims(user, installed):
            paths.append(user)
        for path in paths:
            if overwrite := overwrite_of(path, installed):
                return overwrite
        return None

    @functools.cached_property
    def unmet(self) -> list[Need]:
        """Return the requirements that do not hold, unless the failing line passes alone."""
        if self.run.passed or self.passes_alone:
            return []
        return list(unmet_needs(self))

    @functools.cached_property
    def known(self) -> list[Match]:
        return list(find_matches(self, self.said))

    @functools.cached_property
    def differences(self) -> set[Difference]:
        return {
            *(group.difference for group in self.moves),
            *(shadow.difference for shadow in self.shadows),
            *map(Altered, self._altered()),
            *map(Inherited, self.variables),
        }

    def lines_behind(self, difference: Moved | Shadowed) -> set[str]:
        """Return the line that loaded the culprit, and the line that lost something to it."""
        if isinstance(difference, Moved):
            culprit = difference.new
            victims = [group.line for group in self.moves if group.difference == difference]
        else:
            culprit = difference.winner
            victims = [shadow.line for shadow in self.shadows if shadow.difference == difference]
        lines = map(self.line, (self.libraries.get(culprit, STARTUP), *victims))
        return {line for line in lines if line}

    def _altered(self) -> list[State | str]:
        """Return what the lines before the failing one have left changed."""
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
