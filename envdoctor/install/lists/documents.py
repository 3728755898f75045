"""Parse the TOML and YAML of a list, which may have been saved with its tool's messages on top."""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import yaml

from envdoctor.errors import UsageError

_Parsed = TypeVar("_Parsed")

_FIRST_OF_TOML = re.compile(r'^[ \t]*(\[\[?[\w.-]+\]\]?[ \t]*(#.*)?$|["\w.-]+ *=)', re.MULTILINE)
_FIRST_OF_YAML = re.compile(r"^(?!warning|error|hint|note)[a-z][\w-]*:( |$)", re.MULTILINE)
# Both leave `1.10` a string. The first, where PyYAML has it, is many times faster.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def parse_toml(file: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(_from_first(_FIRST_OF_TOML, text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None


def parse_yaml(file: Path, text: str) -> Any:
    return _parse_yaml(file, text, lambda document: yaml.load(document, _LOADER))


def yaml_nodes(file: Path, text: str) -> yaml.Node | None:
    """Return the document as nodes, which know their lines."""
    return _parse_yaml(file, text, lambda document: yaml.compose(document, yaml.BaseLoader))


def _parse_yaml(file: Path, text: str, parse: Callable[[str], _Parsed]) -> _Parsed:
    try:
        return parse(_from_first(_FIRST_OF_YAML, text))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{file}, line {line} is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise UsageError(f"{file} is not valid YAML") from None


def _from_first(line: re.Pattern[str], text: str) -> str:
    """Blank whatever is above the first such line, so that the others keep their numbers."""
    start = found.start() if (found := line.search(text)) else 0
    return "\n" * text.count("\n", 0, start) + text[start:]
