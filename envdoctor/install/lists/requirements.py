"""Requirements files, as pip reads them."""

import contextlib
import os
import re
import shlex
import urllib.parse
from collections.abc import Iterable
from optparse import Values
from pathlib import Path

import pip_requirements_parser as pip
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    parse_sdist_filename,
    parse_wheel_filename,
)

from envdoctor.environment.installed import holds
from envdoctor.environment.secrets import without_login
from envdoctor.errors import UsageError
from envdoctor.install.indexes import index_at
from envdoctor.install.lists.model import Listed, PackageList, Source, joined
from envdoctor.storage import read_bytes

LONGEST_QUOTE = 80
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")  # the only form that pip expands
_NAMED_LINK = re.compile(r"[\w.-]+(\[.*\])? *@ *[\w+]+:")
_LINK = re.compile(r"[./~]|[\w.-]+/|[\w+]+://|file:|[^@]+\.(whl|tar\.gz|zip)$")
_EGG = re.compile(r"[#&]egg=([A-Za-z0-9][\w.-]*)")


def read_decoded(file: Path) -> str:
    """Return a file's text with plain line ends. PowerShell's `pip freeze >` writes UTF-16."""
    data = read_bytes(file)
    try:
        text = data.decode()
    except UnicodeError:
        text = "\0"
        with contextlib.suppress(UnicodeError, LookupError):
            text = str(pip.auto_decode(data))
    if "\0" in text:
        raise UsageError(f"{file} is not text; save it as UTF-8")
    # Files that were joined have a byte order mark in the middle too.
    return re.sub(r"\r\n?", "\n", text.replace("\ufeff", ""))


class RequirementsReader:
    def __init__(self, python_version: str) -> None:
        self._python_version = python_version
        self._seen: set[Path] = set()

    def read(self, file: Path, text: str) -> PackageList:
        self._seen.add(file.resolve())
        rows = (row for row in pip.preprocess(text) if isinstance(row, pip.TextLine))
        lines = ((f"{file}, line {row.line_number}", row.line) for row in rows)
        return joined([PackageList(files=(file.resolve(),)), self.read_lines(lines, file.parent)])

    def read_lines(self, lines: Iterable[tuple[str, str]], folder: Path) -> PackageList:
        """Read pairs of a place and a line. Any file that one names is looked for in `folder`."""
        return joined([self._read_line(text.strip(), place, folder) for place, text in lines])

    def _read_line(self, text: str, place: str, folder: Path) -> PackageList:
        expanded = _VARIABLE.sub(lambda found: os.environ.get(found[1]) or found[0], text)
        try:
            words, options = _parse_line(expanded)
        except (pip.OptionParsingError, pip.PipError, ValueError):
            raise UsageError(f"{place}: {quoted(text)} has an option that pip lacks") from None
        if options.requirements:
            return self._include(folder / options.requirements[0], place)
        if not (wanted := words.strip() or next(iter(options.editables), "")):
            return _of_options(options, folder)
        try:
            listed = _listed(wanted, place, options)
        except InvalidRequirement:
            problem = "is not a requirement"
            if unset := _VARIABLE.search(expanded):
                problem = f"needs the variable {unset[1]}, which is not set"
            raise UsageError(f"{place}: {quoted(text)} {problem}") from None
        if not listed:
            return PackageList(unnamed=(place,))
        if not holds(listed.requirement.marker, self._python_version):
            return PackageList()
        return PackageList((listed,))

    def _include(self, file: Path, place: str) -> PackageList:
        if not os.path.isfile(file):
            raise UsageError(f"{place}: {quoted(str(file))} is not a file")
        if file.resolve() in self._seen:
            return PackageList()
        return self.read(file, read_decoded(file))


def at_link(requirement: Requirement, link: str, place: str, hashes: tuple[str, ...]) -> Listed:
    """Return the package at a URL or a path, which can be fetched only if it is a wheel."""
    if ":" not in link:
        link = Path(os.path.expanduser(link)).absolute().as_uri()
    if not (wheel := _wheel_in(link)):
        return Listed(requirement, place, Source.ELSEWHERE, without_login(link))
    requirement.specifier = Requirement(wheel).specifier
    return Listed(requirement, place, Source.WHEEL, link, hashes)


def _parse_line(line: str) -> tuple[str, Values]:
    """Split a line into its requirement and its options, with those of pip 26."""
    parser = pip.build_parser()
    parser.add_option("-C", "--config-settings", action="append")
    parser.add_option("--all-releases", action="append")
    parser.add_option("--only-final", action="append")
    parser.add_option("--no-require-hashes", action="store_true")
    words, options = pip.break_args_options(line)
    return words, parser.parse_args(shlex.split(options))[0]


def _listed(text: str, place: str, options: Values) -> Listed | None:
    """Parse a requirement or a link. Return None for a path that does not show what it holds."""
    hashes = tuple(digest.lower() for digest in options.hashes or ())
    if not _NAMED_LINK.match(text) and (options.editables or _LINK.match(text)):
        link, _, marker = text.partition("; ")
        if not (name := _name_in(link)):
            return None
        requirement = Requirement(f"{name}; {marker}" if marker else name)
    else:
        requirement = Requirement(text)
        link = requirement.url or ""
    if link:
        return at_link(requirement, link.strip(), place, hashes)
    return Listed(requirement, place, hashes=hashes)


def _name_in(link: str) -> str | None:
    if egg := _EGG.search(link):
        return egg[1]
    with contextlib.suppress(InvalidSdistFilename):
        return parse_sdist_filename(file_name(link))[0]
    return _wheel_in(link)


def _wheel_in(link: str) -> str | None:
    """Return name==version if the link is to a wheel."""
    try:
        name, version, *_ = parse_wheel_filename(file_name(link))
    except InvalidWheelFilename:
        return None
    return f"{name}=={version}"


def file_name(link: str) -> str:
    return urllib.parse.unquote(re.split("[#?]", link.strip())[0].rpartition("/")[2])


def _of_options(options: Values, folder: Path) -> PackageList:
    def start_of(name: str) -> Path:
        """Return the file's folder if the name is there, or else the working one, as pip does."""
        return folder if os.path.exists(folder / name) else Path()

    urls = filter(None, (options.index_url, *(options.extra_index_urls or ())))
    indexes = [index_at(url, Path()) for url in urls]
    indexes += [index_at(link, start_of(link), is_flat=True) for link in options.find_links or ()]
    files = (index_at(name, start_of(name)).url for name in options.constraints or ())
    return PackageList(
        named_indexes=tuple(indexes),
        replaces_index=bool(options.index_url or options.no_index),
        trusted_hosts=tuple(options.trusted_hosts or ()),
        constraints=tuple(f"-c {file}" for file in files),
    )


def quoted(text: str) -> str:
    """Return the start of a line for a message, without any login."""
    return repr(without_login(text)[:LONGEST_QUOTE])
