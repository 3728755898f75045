"""Take secrets out of any report, and what names the user out of one that will be public."""

import functools
import getpass
import os
import re
import socket
from dataclasses import dataclass

from envdoctor.environment.secrets import holds_secret, scrub
from envdoctor.report.record import Report
from envdoctor.report.words import map_text

_SHELL_FIELDS = ("reproducer", "command", "next_command", "shell")
_FIXED_FIELDS = ("verdict", "severity", "mechanism", "confidence", "kind", "stage", "outcome", "id")
_QUOTING_FIELDS = {"output", "exception", "process", "remarks", "tried", "notices", "good", "bad"}
# Names and paths of libraries, which are most of a report's text and hold no secret.
_LIBRARY_FIELDS = {"path", "soname", "build_id", "versions_needed", "versions_provided"}
# Names that are also words, and tell nothing about anybody.
_COMMON = {"root", "user", "admin", "runner", "test", "dev", "app", "python", "build", "docker"}
_COMMON |= {"ubuntu", "debian", "fedora", "linux", "localhost", "host", "server", "node", "main"}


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
    """For any format. It also catches one that the user has typed, or an older report has kept."""
    variables = {name: value for name, value in os.environ.items() if holds_secret(name, value)}

    @functools.cache
    def change(field: str, text: str) -> str:
        if field in _FIXED_FIELDS or field in _LIBRARY_FIELDS:
            return text
        if field in _QUOTING_FIELDS:
            return scrub(text, variables)
        return scrub(text, {})  # a variable's value could be any word, so only shapes count here

    return map_text(report, change)


def redact(report: Report, identity: Identity) -> Report:
    packages = {word for step in report.steps for word in re.findall(r"\w+", step)}
    packages |= {each.name for each in report.environment.packages} if report.environment else set()
    homes = [re.escape(identity.home)] if identity.home else []
    # A log or a saved report may come from somebody else's machine.
    others = [r"/(?:home|Users)/[\w.@-]+", r"[A-Z]:\\Users\\[\w.@ -]+"]
    own_home = rf"(?<![\w.-])(?:{'|'.join(homes) or '(?!)'})(?![\w.-])"
    any_home = rf"(?<![\w.-])(?:{'|'.join([*homes, *others])})(?![\w.-])"
    user, user_folder = _patterns(identity.user, packages)
    hosts = [
        _patterns(name, packages)[0] for name in (identity.host, identity.host.partition(".")[0])
    ]

    def change(field: str, text: str) -> str:
        if field in _FIXED_FIELDS:
            return text
        if field in _SHELL_FIELDS:
            home = own_home if re.search(own_home, text) else any_home
            return in_shell(in_shell(text, home, "$HOME"), user_folder, "$(id -un)")
        text = re.sub("|".join(hosts), "<host>", re.sub(any_home, "~", text))
        return re.sub(user, "<user>", text)

    return map_text(report, change)


def _patterns(name: str, packages: set[str]) -> tuple[str, str]:
    """For the name in any text, and for it as a folder."""
    if not name:
        return "(?!)", "(?!)"
    word = re.escape(name)
    folder = rf"(?<=/)(?<!-packages/){word}(?=/)|(?<=-of-){word}(?=/)"
    if name.lower() in _COMMON or name in packages or len(name) < 4:
        return rf"{folder}|(?<![\w.-]){word}(?=@)|(?<=[@=~]){word}(?![\w-])", folder
    return rf"(?<![^\W_]){word}(?![^\W_])", rf"(?<![^\W_]){word}(?![^\W_])(?=[\w.-]*/)"


def in_shell(command: str, pattern: str, expansion: str) -> str:
    """Replace with something that the shell expands, stepping out of single quotes to do so."""

    def replace(match: re.Match[str]) -> str:
        before = re.sub(r"""'[^']*'|\\.|"[^"]*\"""", "", command[: match.start()])
        return f"'\"{expansion}\"'" if "'" in before else f'"{expansion}"'

    return re.sub(pattern, replace, command).replace("=''\"", '="').replace(" ''\"", ' "')
