"""Find and read the files in which a project and its tools keep their settings."""

import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def project_folders(start: Path) -> Iterator[Path]:
    """Yield the folder and those above it, as far as the root of its repository."""
    for folder in (start, *start.parents):
        yield folder
        if os.path.exists(folder / ".git"):
            return


def read_toml(file: Path) -> dict[str, Any]:
    """Return nothing for a file that is missing or damaged. Its own tool will say what is wrong."""
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError):
        return {}


def table(document: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def strings(value: Any) -> list[str]:
    """Return a list of strings, where a file may also give just one."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str)]


def tables(value: Any) -> list[dict[str, Any]]:
    """Return a list of tables, where a file may also give just one."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]
