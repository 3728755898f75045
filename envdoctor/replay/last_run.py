"""The failure that `run` has just seen, kept so that `fix` need not wait for it again."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from envdoctor import __version__, storage
from envdoctor.environment.secrets import holds_secret, scrub, secrets_in_command
from envdoctor.environment.variables import given_environment, lasting_variables
from envdoctor.model.environment import Interpreter
from envdoctor.model.experiment import Experiment
from envdoctor.model.program import Assigned, Program
from envdoctor.model.trial import Run
from envdoctor.model.workload import Command
from envdoctor.probe.command.supervisor import run_of

MOST_SECONDS = 3600  # after which the data that the program reads may well have changed
MOST_FILES = 10_000  # in the working folder; with more, telling would take too long


class _Kept(msgspec.Struct, frozen=True):
    program: Program  # without its command, or the variables that it has inherited
    dropped: dict[int, list[str]]  # the variables that each Python did not inherit
    seconds: float
    ended: float
    folders: list[str]  # in which an install would show
    state: str


def keep(program: Program, seconds: float, python: Interpreter) -> None:
    """Keep it in the user's cache, unless that would write a secret to the disk."""
    given = given_environment()
    pythons, dropped = {}, {}
    for pid, process in program.pythons.items():
        own = dict(process.variables.items() - given.items())
        pythons[pid] = replace(process, variables=own)
        dropped[pid] = [name for name in given if name not in process.variables]
    bare = replace(program, command=(), pythons=pythons)
    folders = [*python.search_path, f"{python.prefix}/conda-meta"]
    state = _state(program.command, bare, folders)
    if state and not _holds_a_secret(bare, {**given, **secrets_in_command(program.command)}):
        with contextlib.suppress(UnicodeEncodeError):  # a path that is not valid Unicode
            kept = _Kept(bare, dropped, seconds, time.time(), folders, state)
            storage.cache_write(_entry(), msgspec.msgpack.encode(kept))


def take(experiment: Experiment) -> Run | None:
    """Return the kept run in place of this experiment's, if nothing has changed since.

    It is given only once.
    """
    command = experiment.workload
    if not isinstance(command, Command) or not (data := storage.cache_read(_entry())):
        return None
    storage.cache_remove(_entry())
    try:
        kept = msgspec.msgpack.decode(data, type=_Kept)
    except msgspec.DecodeError:
        return None
    is_recent = 0 <= time.time() - kept.ended < MOST_SECONDS
    if command.input_file or not is_recent:
        return None
    if kept.state != _state(command.argv, kept.program, kept.folders):
        return None
    pythons = {}
    for pid, process in kept.program.pythons.items():
        given = given_environment().items()
        inherited = {name: value for name, value in given if name not in kept.dropped[pid]}
        pythons[pid] = replace(process, variables={**inherited, **process.variables})
    program = replace(kept.program, command=command.argv, pythons=pythons)
    return replace(run_of(program, program.status), seconds=kept.seconds)


def _entry() -> str:
    return f"runs/{storage.short_digest(os.getcwd())}"


def _state(command: Sequence[str], program: Program, folders: Sequence[str]) -> str | None:
    """Return a digest of all that the run is known to depend on, or None if that is too much."""
    own_files = []
    for path in _files_under(os.getcwd()):
        own_files.append(path)
        if len(own_files) > MOST_FILES:
            return None
    actions = (action for process in program.pythons.values() for action in process.actions)
    sources = {place.file for action in actions for place in action.stack}
    loaded = (path for crash in program.crashes for path in crash.libraries)
    paths = sorted({*own_files, *sources, *folders, *program.libraries, *loaded, *command})
    files = [(path, storage.identity(path)) for path in paths]
    variables = lasting_variables(given_environment(), ignores=())
    return storage.short_digest((__version__, tuple(command), variables, files))


def _files_under(top: str) -> Iterator[str]:
    """Yield the project's own, and so none of an environment, of git, or of a cache."""
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__pycache__"))]
        if "pyvenv.cfg" in names or "conda-meta" in subfolders:
            subfolders.clear()
        yield from (os.path.join(folder, name) for name in names)


def _holds_a_secret(program: Program, known: dict[str, str]) -> bool:
    settings: dict[str, str] = {}
    for process in program.pythons.values():
        assigned = (action for action in process.actions if isinstance(action, Assigned))
        settings |= {
            **process.variables,
            **{action.name: action.value or "" for action in assigned},
        }
    text = repr(program)
    return any(holds_secret(*item) for item in settings.items()) or scrub(text, known) != text
