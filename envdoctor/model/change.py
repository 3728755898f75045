"""What an experiment does differently. `changes` carries each out."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from envdoctor.english import listed
from envdoctor.model.index import Indexes
from envdoctor.model.workload import Order, Step

MOST_NAMED = 8  # packages in one sentence


class Means(Enum):
    """How a library is loaded early."""

    CTYPES = auto()
    LD_PRELOAD = auto()
    LD_LIBRARY_PATH = auto()


class Opener(Enum):
    """What called dlopen() on a library."""

    IMPORT = auto()
    CTYPES = auto()
    NATIVE_CODE = auto()


class State(Enum):
    """What the whole process shares, apart from its environment variables."""

    FLOAT_MODE = "float mode"
    DLOPEN_FLAGS = "dlopen flags"


@dataclass(frozen=True)
class Rule:
    """One step must come before another."""

    first: str
    second: str


@dataclass(frozen=True)
class Reorder:
    order: Order
    rule: Rule | None = None  # the part of the order that matters, where one pair decides


@dataclass(frozen=True)
class ImportFirst:
    module: str


@dataclass(frozen=True)
class LoadFirst:
    path: str
    name: str  # the path again, or for a system library its name, which holds on any machine
    means: Means
    globally: bool = False


@dataclass(frozen=True)
class DeepBind:
    """Have a library prefer its own symbols, and its dependencies', to the global scope."""

    path: str
    root: str  # the file given to dlopen(), which is or needs `path`
    opener: Opener
    during: frozenset[Step]  # the steps that load it; the change goes around the first to run


@dataclass(frozen=True)
class KeepLocal:
    """Keep a library out of the global scope."""

    root: str
    opener: Opener
    during: frozenset[Step]


@dataclass(frozen=True)
class Restore:
    """Put something back after the first of the steps that change it."""

    what: State | str  # a string names an environment variable
    during: frozenset[Step]


@dataclass(frozen=True)
class SetVariable:
    name: str
    value: str | None  # None removes it

    @property
    def as_shell(self) -> str:
        if self.value is None:
            return f"unset {self.name}"
        return f"export {self.name}={shlex.quote(self.value)}"


class Way(Enum):
    """How an installer is to take some requirements."""

    INSTALL = auto()
    EXACT = auto()  # these very releases, which are known to go together
    UPGRADE = auto()  # to the newest release, even if the installed one meets them
    REINSTALL = auto()  # just these, whatever is installed under their names
    REBUILD = auto()  # from source, against the packages that are installed


@dataclass(frozen=True)
class Install:
    """Remove and add some packages. A `Pin` is what an installer makes of it."""

    summary: str = field(compare=False)
    add: tuple[str, ...] = ()  # requirements
    remove: tuple[str, ...] = ()  # names
    way: Way = Way.INSTALL
    sources: tuple[Indexes, ...] = ()  # of each requirement, where they are known
    from_conda: bool = False  # the names are conda's own
    is_the_cure: bool = field(default=True, compare=False)  # as for `Advice`
    is_sourced: bool = field(default=False, compare=False)  # a table has these very names
    brought: tuple[str, ...] = ()  # those of `add` that come only because the others need them

    @classmethod
    def of_releases(
        cls, asked: Sequence[str], brought: Sequence[str] = (), remove: Sequence[str] = ()
    ) -> "Install":
        add = (*asked, *brought)
        words = [f"uninstall {listed(remove)}"] if remove else []
        words += [f"install {listed(asked or brought, MOST_NAMED)}"] if add else []
        return cls(", and ".join(words), add, tuple(remove), Way.EXACT, brought=tuple(brought))

    @property
    def asked(self) -> tuple[str, ...]:
        return tuple(requirement for requirement in self.add if requirement not in self.brought)


NEW_PYTHON = "<the new Python>"  # in a command, it stands for a temporary environment's interpreter


@dataclass(frozen=True)
class Pin:
    """Run in a temporary environment, in which some distributions are replaced."""

    install: Install  # of the very releases
    added: tuple[str, ...]  # the path of each one's metadata, wherever its files are
    removed: tuple[str, ...]  # the metadata of those that they replace in the user's environment
    commands: tuple[str, ...] = ()  # that would install the releases for NEW_PYTHON
    prefix: str = ""  # for conda's packages: a copy of the environment, which has them already


@dataclass(frozen=True)
class Isolate:
    """Run each part of a script in a process of its own."""

    parts: tuple[frozenset[Step], ...]


@dataclass(frozen=True)
class LibraryPatch:
    """The symbols that a copy of one library stops sharing under their own names."""

    path: str
    hidden: frozenset[str] = frozenset()
    renamed: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Rebind:
    """Give some symbols back to the library that served them alone, through patched copies.

    It proves a cause, and is never offered as a fix.
    """

    patches: tuple[LibraryPatch, ...]
    packages: frozenset[str]  # the top-level files and folders that must come from the overlay


@dataclass(frozen=True)
class OnImport:
    """A change as it reaches a command: just before the first import of one of these packages."""

    change: "Change"
    packages: frozenset[str]
    module: str | None = None  # the import that it goes around, if it is of that kind


@dataclass(frozen=True)
class Edit:
    path: str
    before: bytes | None  # None for a new file
    after: bytes
    cells: tuple[tuple[str, str], ...] = ()  # of a notebook: each changed one, before and after


@dataclass(frozen=True)
class Substitute:
    """Have a command run some of its source files as edited, while they stay as they are."""

    edits: tuple[Edit, ...]


@dataclass(frozen=True)
class Control:
    """Another change with all its side effects, but aimed at something harmless."""

    of: "Change"


Change = (
    Reorder
    | ImportFirst
    | LoadFirst
    | DeepBind
    | KeepLocal
    | Restore
    | SetVariable
    | Install
    | Pin
    | Isolate
    | Rebind
    | OnImport
    | Substitute
    | Control
)


def is_specific(change: Change) -> bool:
    """Return whether it alters one thing, as it must to prove a cause. A release alters many."""
    if isinstance(change, LoadFirst):
        return change.means is not Means.LD_LIBRARY_PATH
    return isinstance(change, DeepBind | KeepLocal | Restore | SetVariable | Rebind)
