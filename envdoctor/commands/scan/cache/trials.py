"""The trials of the last scan that passed. After one package is upgraded, most still hold."""

import contextlib
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

import msgspec

from envdoctor.commands.scan.cache.inputs import Inputs
from envdoctor.environment.secrets import is_secret, scrub
from envdoctor.environment.variables import lasting_variables
from envdoctor.model.experiment import Experiment
from envdoctor.model.trial import Effects, Run, Trace, Trial
from envdoctor.storage import short_digest

T = TypeVar("T")

FASTEST = 1  # zlib's level; a trace still shrinks to a fifth


class _Passed(msgspec.Struct, frozen=True):
    """The fields of a Run that say anything where it has passed."""

    lines: tuple[str, ...]
    output: str
    seconds: float
    cpu_seconds: float
    startup: tuple[str, ...]
    effects: tuple[Effects, ...]
    trace: Trace | None
    accesses: bytes


class _Kept(msgspec.Struct, frozen=True):
    inputs: bytes  # paths, compressed
    run: bytes  # compressed


class EarlierTrials:
    def __init__(self, data: bytes, changed: Collection[str], ignores: Sequence[str]) -> None:
        """Take over the trials of an earlier scan.

        `changed` has the files and folders that differ from when they were run.
        """
        self._changed, self._ignores = set(changed), ignores
        self._kept: dict[str, _Kept] = {}
        self._reused: set[str] = set()
        with contextlib.suppress(msgspec.DecodeError):
            self._kept = msgspec.msgpack.decode(data, type=dict[str, _Kept])

    @property
    def reused(self) -> int:
        return len(self._reused)

    def recall(self, experiment: Experiment) -> Run | None:
        """Return an earlier run of the experiment, if it still holds.

        Each trial is given only once, since the runner asks again only if it doubts it.
        """
        key = self._key(experiment)
        if key in self._reused or not (kept := self._kept.get(key)):
            return None
        if self._changed.intersection(_unpack(kept.inputs, list[str])):
            return None
        self._reused.add(key)
        passed = _unpack(kept.run, _Passed)
        return Run(outcome="ok", at=len(passed.lines), status=0, **msgspec.structs.asdict(passed))

    def encode(self, inputs: Sequence[tuple[Trial, Inputs]]) -> bytes:
        """Pack those of the trials that can serve a later scan, each with its inputs."""
        doubtful = {trial.experiment for trial, _ in inputs if not trial.passed}
        kept = {}
        for trial, own in inputs:
            experiment, key = trial.experiment, self._key(trial.experiment)
            if experiment in doubtful or experiment.changes or not trial.accesses:
                continue
            if not _shows_a_secret(trial, experiment.environment.variables):
                with contextlib.suppress(UnicodeEncodeError):  # a path that is not valid Unicode
                    kept[key] = _Kept(_pack([*own.files, *own.folders]), self._packed(key, trial))
        return msgspec.msgpack.encode(kept)

    def _packed(self, key: str, trial: Trial) -> bytes:
        if key in self._reused:
            return self._kept[key].run
        return _pack({name: getattr(trial, name) for name in _Passed.__struct_fields__})

    def _key(self, experiment: Experiment) -> str:
        variables = lasting_variables(experiment.environment.variables, self._ignores)
        what = (experiment.workload, experiment.changes, experiment.observe, experiment.timeout)
        return short_digest((what, variables))


def _shows_a_secret(trial: Trial, variables: Mapping[str, str]) -> bool:
    set_by_it = {
        name: value or "" for effects in trial.effects for name, value in effects.variables.items()
    }
    text = "\n".join((trial.output, *set_by_it.values()))
    return any(map(is_secret, set_by_it)) or scrub(text, {**variables, **set_by_it}) != text


def _pack(value: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value), FASTEST)


def _unpack(data: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(zlib.decompress(data), type=kind)
