"""A place from which an installer takes packages."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Index:
    url: str  # a folder's is a file: URL
    is_flat: bool = False  # a page or folder of wheels, as --find-links takes
    name: str = field(default="", compare=False)  # by which uv finds its credentials
    is_trusted: bool = field(default=False, compare=False)  # its certificate is not checked


Indexes = tuple[Index, ...]  # the main one first; none stands for the user's own settings

PYPI = Index("https://pypi.org/simple")
