"""Take secrets out of any report, and what names the user out of one that will be public."""

import functools
import getpass
import os
import re
import socket
import sys
from dataclasses import dataclass
from typing import NamedTuple

from envdoctor.environment.secrets import holds_secret, scrub, secrets_in_command
from envdoctor.report.record import Report
from envdoctor.report.render.labels import map_text

_SHELL_FIELDS = ("reproducer", "command", "next_command", "shell")
_FIXED_FIELDS = ("verdict", "severity", "mechanism", "confidence", "kind", "stage", "outcome", "id")
_QUOTING_FIELDS = {"output", "exception", "process", "remarks", "tried", "notices", "good", "bad"}
# Names and paths of libraries, which are most of a report's text and hold no secret.
_LIBRARY_FIELDS = {"path", "soname", "build_id", "versions_needed", "versions_provided"}
# Names that are also words, and tell nothing about anybody.
_COMMON = {"root", "user", "admin", "runner", "test", "dev", "app", "python", "build", "docker"}
_COMMON |= {"ubuntu", "debian", "fedora", "linux", "localhost", "host", "server", "node", "main"}
SHORTEST_DISTINCT_NAME = 4  # a shorter one is too likely to stand for something else
_MATCHES_NOTHING = "(?!)"
# A log or a saved report may come from somebody else's machine.
_OTHER_HOMES = (r"/(?:home|Users)/[\w.@-]+", r"[A-Z]:\\Users\\[\w.@ -]+")
_QUOTED_OR_ESCAPED = re.compile(r"""'[^']*'|\\.|"[^"]*\"""")


class _NamePatterns(NamedTuple):
    in_text: str
    as_folder: str


@dataclass(frozen=True)
class Identity:
    home: str
    user: str
    host: str

    @classmethod
    def current(cls) -> "Identity":
        try:
            user = getpass.getuser()
        except (KeyError, OSError):  # a container's user may have no name
            user = ""
        return cls(os.path.expanduser("~").rstrip("/"), user, socket.gethostname())


def without_secrets(report: Report) -> Report:
    """Hide secrets, for every format, even those that were typed or that an old report kept."""
    variables = {name: value for name, value in os.environ.items() if holds_secret(name, value)}
    variables |= secrets_in_command(sys.argv)

    @functools.cache
    def change(field: str, text: str) -> str:
        if field in _FIXED_FIELDS or field in _LIBRARY_FIELDS:
            return text
        if field in _QUOTING_FIELDS:
            return scrub(text, variables)
        return scrub(text, {})  # a variable's value could be any word, so only shapes count here

    return map_text(report, change)


def redact(report: Report, identity: Identity) -> Report:
    """Replace the home folder, the user's name and the host's. Commands still run afterwards."""
    packages = {word for step in report.steps for word in re.findall(r"\w+", step)}
    if report.environment:
        packages |= {package.name for package in report.environment.packages}
    home = re.escape(identity.home) or _MATCHES_NOTHING
    own_home = _whole_path(home)
    any_home = _whole_path(home, *_OTHER_HOMES)
    user = _patterns(identity.user, packages)
    host_names = (identity.host, identity.host.partition(".")[0])
    host = "|".join(_patterns(name, packages).in_text for name in host_names)

    def change(field: str, text: str) -> str:
        if field in _FIXED_FIELDS:
            return text
        if field in _SHELL_FIELDS:
            shown_home = own_home if re.search(own_home, text) else any_home
            text = in_shell(text, shown_home, "$HOME")
            return in_shell(text, user.as_folder, "$(id -un)")
        text = re.sub(any_home, "~", text)
        text = re.sub(host, "<host>", text)
        return re.sub(user.in_text, "<user>", text)

    return map_text(report, change)


def _whole_path(*patterns: str) -> str:
    """Match any of the patterns, but not as part of a longer name."""
    return rf"(?<![\w.-])(?:{'|'.join(patterns)})(?![\w.-])"


def _patterns(name: str, packages: set[str]) -> _NamePatterns:
    """Return the patterns of what to hide.

    A name that could mean something else is matched only where it must be a user or a host.
    """
    if not name:
        return _NamePatterns(_MATCHES_NOTHING, _MATCHES_NOTHING)
    word = re.escape(name)
    if name.lower() in _COMMON or name in packages or len(name) < SHORTEST_DISTINCT_NAME:
        folder = rf"(?<=/)(?<!-packages/){word}(?=/)|(?<=-of-){word}(?=/)"  # as in pytest-of-NAME/
        before_at = rf"(?<![\w.-]){word}(?=@)"
        after_sign = rf"(?<=[@=~]){word}(?![\w-])"
        return _NamePatterns(f"{folder}|{before_at}|{after_sign}", folder)
    whole_word = rf"(?<![^\W_]){word}(?![^\W_])"  # with no letter or digit beside it
    return _NamePatterns(whole_word, rf"{whole_word}(?=[\w.-]*/)")


def in_shell(command: str, pattern: str, expansion: str) -> str:
    """Replace with something that the shell expands, stepping out of single quotes to do so."""

    def replace(match: re.Match[str]) -> str:
        is_in_single_quotes = "'" in _QUOTED_OR_ESCAPED.sub("", command[: match.start()])
        if is_in_single_quotes:
            return f"'\"{expansion}\"'"
        return f'"{expansion}"'

    # Stepping out at the very start of a quoted word leaves an empty pair of quotes.
    return re.sub(pattern, replace, command).replace("=''\"", '="').replace(" ''\"", ' "')
