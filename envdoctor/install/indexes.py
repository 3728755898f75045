"""The package indexes that pip and uv are set to use, and the variables that choose others."""

import configparser
import contextlib
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from envdoctor.environment.projects.files import project_folders, read_toml, strings, table, tables
from envdoctor.model.index import PYPI, Index, Indexes

_NONE = " "  # pip takes an empty variable for one that is not set
_UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
# What uv needs of its files in order to reach an index, once those files are set aside.
_UV_NETWORK_SETTINGS = {
    "native-tls": "UV_NATIVE_TLS",
    "system-certs": "UV_SYSTEM_CERTS",
    "offline": "UV_OFFLINE",
    "keyring-provider": "UV_KEYRING_PROVIDER",
    "allow-insecure-host": "UV_INSECURE_HOST",
}


class Choice(NamedTuple):
    """What makes an installer use certain indexes, and no others."""

    options: tuple[str, ...]
    variables: dict[str, str | None]  # None removes one


def index_at(place: str, folder: Path, is_flat: bool = False, name: str = "") -> Index:
    """Return the index at a URL, or at a path from this folder."""
    if "://" not in place:
        place = (folder / os.path.expanduser(place.removeprefix("file:"))).resolve().as_uri()
    # A page's own address is kept, since its links are relative to that.
    is_page = is_flat and not place.startswith("file:")
    return Index(place if is_page else place.rstrip("/"), is_flat, name)


def host_of(index: Index) -> str:
    return urllib.parse.urlsplit(index.url).netloc.rpartition("@")[2]


def folder_at(url: str) -> Path | None:
    address = urllib.parse.urlsplit(url)
    return Path(urllib.parse.unquote(address.path)) if address.scheme == "file" else None


def pip_indexes(prefix: str) -> Indexes:
    settings = _pip_settings(prefix)
    urls = [settings.get("index-url", PYPI.url), *settings.get("extra-index-url", "").split()]
    if _is_on(settings.get("no-index")):
        urls = []
    links = settings.get("find-links", "").split()
    found = [index_at(url, Path()) for url in urls]
    return (*found, *(index_at(link, Path(), is_flat=True) for link in links))


def pip_choosing(indexes: Indexes, prefix: str) -> Choice:
    """Choose these indexes by variables, since an option cannot remove those in pip's files."""
    if not indexes:
        return Choice((), {})

    def variables_for(chosen: Indexes) -> dict[str, str]:
        urls = [index.url for index in chosen if not index.is_flat]
        return {
            "PIP_NO_INDEX": "0" if urls else "1",
            "PIP_INDEX_URL": "".join(urls[:1]),
            "PIP_EXTRA_INDEX_URL": " ".join(urls[1:]) or _NONE,
            "PIP_FIND_LINKS": " ".join(index.url for index in chosen if index.is_flat) or _NONE,
        }

    usual, wanted = variables_for(pip_indexes(prefix)), variables_for(indexes)
    if usual["PIP_NO_INDEX"] == "1":  # then it hides any extra index that is set
        usual["PIP_EXTRA_INDEX_URL"] = _pip_settings(prefix).get("extra-index-url", _NONE)
    if hosts := [host_of(index) for index in indexes if index.is_trusted]:
        own = _pip_settings(prefix).get("trusted-host", "").split()
        wanted["PIP_TRUSTED_HOST"] = " ".join((*own, *hosts))
    return Choice(
        (), {name: value for name, value in wanted.items() if value not in ("", usual.get(name))}
    )


def uv_indexes() -> Indexes:
    def from_variables(*names: str) -> list[Index]:
        words = (word for name in names for word in os.environ.get(name, "").split())
        named = (re.findall(r"(?:([\w.-]+)=)?(.*)", word)[0] for word in words)
        return [index_at(url, Path(), name=name) for name, url in named]

    main, extra = from_variables(*_UV_VARIABLES[:2]), from_variables(*_UV_VARIABLES[2:])
    links = filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))
    flat = [index_at(link, Path(), is_flat=True) for link in links]
    has_index = not _is_on(os.environ.get("UV_NO_INDEX"))
    for folder, settings in uv_settings():
        has_index &= not settings.get("no-index")
        for entry, index in named_indexes(settings, folder):
            if not entry.get("explicit"):
                (main if entry.get("default") else extra).append(index)
        main += [index_at(url, folder) for url in strings(settings.get("index-url"))]
        extra += [index_at(url, folder) for url in strings(settings.get("extra-index-url"))]
        flat += [index_at(link, folder, True) for link in strings(settings.get("find-links"))]
    if not has_index:
        return tuple(dict.fromkeys(flat))
    return tuple(dict.fromkeys((next(iter(main), PYPI), *extra, *flat)))


def uv_choosing(indexes: Indexes) -> Choice:
    if not indexes:
        return Choice((), {})
    variables: dict[str, str | None] = {
        name: None for name in (*_UV_VARIABLES, "UV_FIND_LINKS") if name in os.environ
    }
    for _, settings in reversed(list(uv_settings())):
        variables["UV_NO_CONFIG"] = "1"
        for key, name in _UV_NETWORK_SETTINGS.items():
            if settings.get(key) and name not in os.environ:
                variables[name] = " ".join(strings(settings[key])) or "1"
    urls = [f"{index.name}={index.url}".lstrip("=") for index in indexes if not index.is_flat]
    hosts = [host_of(index) for index in indexes if index.is_trusted]
    chosen = {
        "UV_DEFAULT_INDEX": "".join(urls[:1]),
        "UV_INDEX": " ".join(urls[1:]),
        "UV_FIND_LINKS": ",".join(index.url for index in indexes if index.is_flat),
        "UV_INSECURE_HOST": " ".join(hosts),
    }
    variables |= {name: value for name, value in chosen.items() if value}
    return Choice(() if urls else ("--no-index",), variables)


def uv_settings() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the settings in uv's files, the nearest first, each with the folder of its file."""
    if given := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(given)]
    elif _is_on(os.environ.get("UV_NO_CONFIG")):
        files = []
    else:
        names = ("uv.toml", "pyproject.toml")
        files = [folder / name for folder in project_folders(Path.cwd()) for name in names]
        files += [_config_home() / "uv/uv.toml", Path("/etc/uv/uv.toml")]
    for file in files:
        settings = read_toml(file)
        if file.name == "pyproject.toml":
            settings = table(settings, "tool", "uv")
        if settings:
            yield file.parent, settings | table(settings, "pip")


def named_indexes(settings: Mapping[str, Any], folder: Path) -> Iterator[tuple[Any, Index]]:
    """Yield each entry of uv's `index` list, with its index."""
    for entry in tables(settings.get("index")):
        is_flat, name = entry.get("format") == "flat", str(entry.get("name", ""))
        yield entry, index_at(str(entry.get("url")), folder, is_flat, name)


def trusting(indexes: Indexes, hosts: tuple[str, ...]) -> Indexes:
    """Mark those that are on one of these hosts. One with no port stands for every port."""
    marked = []
    for index in indexes:
        is_listed = host_of(index) in hosts or host_of(index).rpartition(":")[0] in hosts
        marked.append(replace(index, is_trusted=True) if is_listed else index)
    return tuple(marked)


def _pip_settings(prefix: str) -> dict[str, str]:
    """Read pip's files and variables in the order of its manual's page on configuration."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    files = [*(f"{folder}/pip/pip.conf" for folder in system), "/etc/pip.conf"]
    given = os.environ.get("PIP_CONFIG_FILE", "")
    if not os.path.exists(given):
        files += [os.path.expanduser("~/.pip/pip.conf"), f"{_config_home()}/pip/pip.conf"]
    parser = configparser.RawConfigParser(strict=False)
    with contextlib.suppress(configparser.Error, UnicodeError):
        parser.read([] if given == os.devnull else [*files, f"{prefix}/pip.conf", given])
    rows = [row for name in ("global", "install") if name in parser for row in parser.items(name)]
    rows += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in rows if value}


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))


def _is_on(setting: str | None) -> bool:
    return (setting or "").lower() in ("1", "true", "yes", "on")
