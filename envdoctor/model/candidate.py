"""A remedy on its way from a proposal to a verified fix."""

from dataclasses import dataclass
from enum import IntEnum, auto

from envdoctor.model.change import Change, Edit, OnImport, Pin
from envdoctor.model.hypothesis import Advice, Concern
from envdoctor.model.workload import Order


class Status(IntEnum):
    """Best first."""

    APPLIED = auto()  # it is written, and the command passes
    VERIFIED_ON_COMMAND = auto()
    GETS_FURTHER = auto()  # the command gets past this failure, and meets another
    UNFINISHED = auto()  # its trial on the command was cut short
    VERIFIED_ON_STEPS = auto()
    PROMISING = auto()  # the failing lines pass with it
    UNTRIED = auto()
    FAILED = auto()


@dataclass(frozen=True)
class Patch:
    """Edits to the source of the user's project."""

    edits: tuple[Edit, ...]
    not_run: tuple[str, ...]  # files that it changes, and that the command did not reach
    left_alone: tuple[str, ...]  # files that may need the same lines


@dataclass(frozen=True, eq=False)
class Candidate:
    changes: tuple[Change, ...] = ()
    status: Status = Status.UNTRIED
    reason: str | None = None  # why it has failed, or has not got a better status
    advice: Advice | None = None  # in place of changes

    # What the steps have shown.
    lines: Order = ()  # on which it is tried, in its own order
    printed: Order = ()  # those of them that the lines to paste hold
    clash_left: Concern = Concern.NONE
    breaks_another_line: bool = False
    is_joint: bool = False  # it is for all the failures of the steps at once

    # The form in which it reaches the user's command, with the fixes of any earlier failures.
    aimed: tuple[Change, ...] = ()
    patch: Patch | None = None

    @property
    def is_verified(self) -> bool:
        return self.passes_on_command or self.status is Status.VERIFIED_ON_STEPS

    @property
    def passes_on_command(self) -> bool:
        return self.status <= Status.VERIFIED_ON_COMMAND

    @property
    def moves_the_clash(self) -> bool:
        return self.clash_left >= Concern.DISPLACED

    @property
    def pins(self) -> list[Pin]:
        return [change for change in self.aimed or self.changes if isinstance(change, Pin)]

    @property
    def guards(self) -> list[OnImport]:
        return [change for change in self.aimed if isinstance(change, OnImport)]

    @property
    def can_be_applied(self) -> bool:
        """Return whether it is only guards and installs. The rest needs the user's own shell."""
        return bool(self.aimed) and len(self.aimed) == len(self.pins) + len(self.guards)

    def includes(self, kind: type[Change]) -> bool:
        return any(isinstance(change, kind) for change in self.changes)
