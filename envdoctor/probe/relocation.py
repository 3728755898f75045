"""Move a job into the copy of the working folder, and bring the paths of its run back out."""

import dataclasses
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from envdoctor.model.trial import Run
from envdoctor.probe.job import Job
from envdoctor.protection.barrier import is_within

# These tools know a project by its path, and in a copy would make or rebuild an environment. Each
# has its arguments that name the real project, with the place where they go. uv has a variable.
_NAMING_THE_PROJECT = {"poetry": (0, "--project"), "pixi": (1, "--manifest-path")}
_INTO_COPY = Path(__file__).with_name("in_target") / "into_copy.py"


def moved_to_copy(job: Job, folder: str, root: str, real_parts: Sequence[str]) -> Job:
    """Return the job with the copy's paths in its arguments, its variables and its sys.path."""
    paths = re.compile(rf"""(?<![\w./~-]){re.escape(folder)}(?=$|[/:\s'"])[^:\s'"]*""")

    def moved_path(found: re.Match[str]) -> str:
        is_real = folder == "/" or any(is_within(found[0], part) for part in real_parts)
        return found[0] if is_real else root + found[0]

    def moved(text: str) -> str:
        return paths.sub(moved_path, text)

    variables = {name: moved(value) for name, value in job.variables.items()}
    variables["PWD"] = os.path.normpath(root + folder)
    if folder == "/tmp":
        variables.setdefault("TMPDIR", root + folder)
    if job.arguments is None:
        return replace(job, variables=variables)

    arguments = list(map(moved, job.arguments))
    variables.setdefault("UV_PROJECT", folder)
    if (tool := os.path.basename(job.program)) in _NAMING_THE_PROJECT and arguments[:1] == ["run"]:
        place, option = _NAMING_THE_PROJECT[tool]
        arguments.insert(place, f"{option}={_project_above(folder)}")
    words = tuple(map(os.fsencode, (folder, root, *real_parts)))
    return replace(
        job,
        program=moved(job.program),
        arguments=tuple(arguments),
        variables=variables,
        startup=(f"{_INTO_COPY.read_text()}\nimport_from_copy(*{words!r})", *job.startup),
    )


def as_in_the_original(run: Run, root: str) -> Run:
    """Return the run with the copy's root taken off every path in it."""

    def restored(value: Any) -> Any:
        if isinstance(value, str):
            return value.replace(root, "")
        if isinstance(value, Mapping):
            return {restored(key): restored(item) for key, item in value.items()}
        if isinstance(value, tuple | frozenset):
            return type(value)(map(restored, value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = dataclasses.fields(value)
            return replace(value, **{f.name: restored(getattr(value, f.name)) for f in fields})
        if isinstance(value, msgspec.Struct):
            return type(value)(*map(restored, msgspec.structs.astuple(value)))
        return value

    if run.accesses:
        log = zlib.decompress(run.accesses).replace(os.fsencode(root), b"")
        run = replace(run, accesses=zlib.compress(log, level=1))
    original: Run = restored(run)
    return original


def _project_above(folder: str) -> Path:
    for place in (Path(folder), *Path(folder).parents):
        if (place / "pyproject.toml").exists() or (place / "pixi.toml").exists():
            return place
    return Path(folder)
