"""The environment of a Poetry project."""

import base64
import contextlib
import glob
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import platformdirs

from envdoctor.environment.projects.claim import Claim
from envdoctor.environment.projects.files import read_toml, table

VERSION_SECONDS = 10
_APP = "pypoetry"
_NAME_LENGTH, _DIGEST_LENGTH = 42, 8  # in the name of an environment's folder


def claim(folder: Path) -> Claim | None:
    document = read_toml(folder / "pyproject.toml")
    own = table(document, "tool", "poetry")
    if not own and not any(os.path.exists(folder / f"poetry.{end}") for end in ("lock", "toml")):
        return None
    settings = _Settings(folder)
    name = table(document, "project").get("name") or own.get("name", "non-package-mode")
    stem, store = _stem(str(name), folder), settings.store()
    chosen = table(read_toml(store / "envs.toml"), stem).get("minor")  # by `poetry env use`
    prefix: Path | None = folder / ".venv"
    in_project = settings.switch("virtualenvs.in-project")
    if in_project is False or not os.path.isdir(folder / ".venv"):
        if settings.switch("virtualenvs.create") is False:
            return None  # it installs into whichever Python is at hand
        prefix = store / f"{stem}-py{chosen}" if chosen else _stored(store, stem)
    # Under conda's base, Poetry overlooks even a virtual environment that is activated on top.
    beats_active = bool(chosen) or os.environ.get("CONDA_DEFAULT_ENV") == "base"
    return Claim("the Poetry project", prefix, "run `poetry install`", beats_active)


class _Settings:
    """Variables come first, then the project's poetry.toml, and then the user's config.toml."""

    def __init__(self, root: Path) -> None:
        user = os.environ.get("POETRY_CONFIG_DIR") or platformdirs.user_config_dir(_APP)
        self._root = root
        self._documents = [read_toml(root / "poetry.toml"), read_toml(Path(user, "config.toml"))]

    def switch(self, key: str) -> bool | None:
        value = self._get(key)
        return None if value is None else value.lower() in ("true", "1")

    def store(self) -> Path:
        """Return the folder that holds the environments of all projects."""
        data = os.environ.get("POETRY_HOME") or platformdirs.user_data_dir(_APP)
        cache = self._get("cache-dir") or platformdirs.user_cache_dir(_APP)
        path = self._get("virtualenvs.path") or "{cache-dir}/virtualenvs"
        path = path.replace("{cache-dir}", cache)
        path = path.replace("{data-dir}", self._get("data-dir") or data)
        return self._root / os.path.expanduser(path)

    def _get(self, key: str) -> str | None:
        *tables, last = key.split(".")
        values = [os.environ.get(f"POETRY_{re.sub('[.-]', '_', key).upper()}")]
        values += [table(document, *tables).get(last) for document in self._documents]
        return next((str(value) for value in values if value is not None), None)


def _stem(name: str, root: Path) -> str:
    """Return the name of the project's environments, up to their version of Python."""
    name = re.sub(r'[ $`!*@"\\\r\n\t]', "_", re.sub(r"[-_.]+", "-", name).lower())
    digest = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(root.resolve())).digest())
    return f"{name[:_NAME_LENGTH]}-{digest.decode()[:_DIGEST_LENGTH]}"


def _stored(store: Path, stem: str) -> Path | None:
    """Return the environment for the Python on PATH, as Poetry does, or else the newest Python."""
    names = glob.glob(f"{glob.escape(stem)}-py*", root_dir=store)
    if len(names) > 1 and (preferred := f"{stem}-py{_version_on_path()}") in names:
        return store / preferred
    if not names:
        return None
    return store / max(names, key=lambda name: list(map(int, re.findall(r"\d+", name))))


def _version_on_path() -> str | None:
    python = shutil.which("python") or "python3"
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        said = subprocess.run([python, "-V"], capture_output=True, timeout=VERSION_SECONDS).stdout
        if version := re.search(rb"\d+\.\d+", said):
            return version[0].decode()
    return None
