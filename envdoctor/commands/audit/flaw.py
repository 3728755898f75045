"""What every check gives."""

from collections.abc import Iterable
from dataclasses import dataclass

from envdoctor.elf.names import short_name
from envdoctor.english import listed
from envdoctor.model.hypothesis import Advice, Mechanism


@dataclass(frozen=True, kw_only=True)
class Flaw:
    mechanism: Mechanism
    title: str
    cause: str
    victims: tuple[str, ...]
    advice: tuple[Advice, ...]  # changes to the build, best first
    files: tuple[str, ...]  # as they lie in site-packages, most involved first
    symbols: tuple[str, ...] = ()  # mangled
    is_error: bool = False  # its kind is known to crash other packages
    variant: str = ""  # tells apart, in the id, two flaws of one package and mechanism


def listed_files(files: Iterable[str]) -> str:
    return listed(list(dict.fromkeys(map(short_name, files))))


def build_flag(variable: str, flag: str) -> str:
    """Return a shell line that setuptools, CMake and Meson all obey."""
    return f'export {variable}="${variable} {flag}"'
