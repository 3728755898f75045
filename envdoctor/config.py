"""`[tool.envdoctor]` in pyproject.toml."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from envdoctor.errors import UsageError
from envdoctor.storage import read_bytes

Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Text = Annotated[str, msgspec.Meta(pattern=r"\S")]


class Ignore(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: Text
    reason: Text

    @property
    def key(self) -> str:
        """Return the id as a finding spells it."""
        return self.id.strip().lower()


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    steps: tuple[Text, ...] = ()
    exercises: tuple[Text, ...] = ()
    builtin_exercises: bool = True
    own_order: bool = False
    skip: tuple[Text, ...] = ()
    timeout: Seconds = 60
    budget: Seconds = 900
    fail_on: Literal["error", "warning", "never"] = "error"
    ignore: tuple[Ignore, ...] = ()
    cache_ignores: tuple[Text, ...] = ()


def find_config() -> Config:
    """Read the nearest pyproject.toml, in the working folder or above it."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (file := folder / "pyproject.toml").is_file():
            return _read_config(file)
    return Config()


def _read_config(file: Path) -> Config:
    """Parse the file only if it names envdoctor, so that a mistake in another stops nothing."""
    content = read_bytes(file).replace(b"\0", b"")  # so that the name is found in UTF-16 too
    if b"envdoctor" not in content:
        return Config()
    return config_in(read_toml(file), file)


def config_in(document: dict[str, Any], file: Path) -> Config:
    tools = document.get("tool")
    table = tools.get("envdoctor", {}) if isinstance(tools, dict) else {}
    try:
        return msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`").replace("Object contains unknown field", "no key")
        raise UsageError(f"{file}: [tool.envdoctor]: {problem}") from None


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_bytes(file).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None
