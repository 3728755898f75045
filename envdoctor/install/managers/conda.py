"""conda, mamba and micromamba, with the project's environment.yml."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from envdoctor.environment.installed import Installed
from envdoctor.install.managers.list_files import ListFileManager
from envdoctor.install.managers.manager import Call, find_program, name_in, release_in
from envdoctor.install.temporary_env import clone_conda_prefix
from envdoctor.model.change import Install, Way
from envdoctor.storage import read_or_empty

USUAL_CHANNELS = ("conda-forge", "defaults")
_PROGRAMS = ("conda", "mamba", "micromamba")
_WORDS = {
    Way.INSTALL: ("install",),
    Way.EXACT: ("install", "-y"),
    Way.UPGRADE: ("update",),
    Way.REINSTALL: ("install", "-y", "--force-reinstall"),
    Way.REBUILD: ("update",),  # conda's solver picks the build that fits
}


class Conda(ListFileManager):
    def __init__(self, installed: Installed | None = None, prefix: str | None = None) -> None:
        """Manage the environment, or the copy of it at `prefix`."""
        super().__init__(installed, is_conda=True)
        self.prefix = prefix or (installed.python.prefix if installed else "")
        self._program = _program_of(installed) if installed else "conda"
        # conda adds to this file, and reads from it which packages the user wants.
        self.rewrites = (Path(self.prefix, "conda-meta/history"),)

    def copy_in(self, folder: Path) -> "Conda":
        """Return the manager of a new copy of the environment. Raises OSError."""
        clone_conda_prefix(Path(self.prefix), folder / "env")
        return Conda(self._installed, str(folder / "env"))

    def calls(self, install: Install) -> list[Call]:
        place, calls = ("-p", self.prefix) if self.prefix else (), []
        if install.remove:
            names = (name_in(conda_spec(name, install, self._installed)) for name in install.remove)
            calls.append(Call((self._program, "remove", *place, "-y", "--force", *names)))
        if install.add:
            verb, *options = _WORDS[install.way]
            specs = [conda_spec(line, install, self._installed) for line in install.asked]
            calls.append(Call((self._program, verb, *place, *self._channels(), *options, *specs)))
        return calls

    def search(self, name: str, channel: str) -> Call:
        """Return the call that lists a package's builds as JSON."""
        options = ("--json", "--override-channels", "-c", channel or USUAL_CHANNELS[0])
        return Call((self._program, "search", *options, name))

    def _channels(self) -> Sequence[str]:
        """Return the options for just its packages' channels, so that no namesake is taken."""
        records = self._installed.everything if self._installed else ()
        counts = Counter(record.channel for record in records if record.channel)
        if not counts:
            return ("-c", USUAL_CHANNELS[0])
        own_first = sorted(counts, key=lambda name: (name in USUAL_CHANNELS, -counts[name]))
        return ("--override-channels", *(word for name in own_first for word in ("-c", name)))


def conda_spec(requirement: str, install: Install, installed: Installed | None) -> str:
    """Return a requirement in conda's terms, as pytorch=2.1 for torch==2.1.*, with its channel."""
    name, release = name_in(requirement), re.sub(r"^==(.*)\.\*$", r"=\1", release_in(requirement))
    package = installed.conda_package(name) if installed else None
    if "::" in requirement or not package:
        return requirement.removesuffix(release_in(requirement)) + release
    if not install.from_conda:
        name = package.name
    is_own = package.channel and package.channel not in USUAL_CHANNELS
    return f"{package.channel}::{name}{release}" if is_own else name + release


def _program_of(installed: Installed) -> str:
    """Return the one of conda, mamba and micromamba that was last used here, or is at hand."""
    history = read_or_empty(f"{installed.python.prefix}/conda-meta/history")
    used = re.findall(r"(?m)^# cmd: \S*?(conda|(?:micro)?mamba) ", history)[::-1]
    return str(next(filter(find_program, (*used, *_PROGRAMS)), next(iter(used), "conda")))
