"""Files that a package installs into another distribution's folder."""

from collections.abc import Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envdoctor.commands.audit.flaw import Flaw
from envdoctor.commands.audit.package import Package
from envdoctor.english import listed, plural
from envdoctor.environment.metadata import Distribution, is_code
from envdoctor.knowledge.catalogue import catalogue
from envdoctor.mechanisms import overlapping_distributions
from envdoctor.model.hypothesis import Advice

# Folders of a source tree, which many wheels ship by an oversight.
_ANYONES = ("tests", "test", "docs", "doc", "examples", "benchmarks", "scripts", "src", "build")


def check_folders(package: Package, neighbours: Sequence[Package]) -> Iterator[Flaw]:
    own = package.distribution
    code = [file for file in sorted(own.files) if is_code(file) and not file.startswith("..")]
    explained: set[str] = set()
    for neighbour in (other.distribution for other in neighbours):
        if files := _overwritten(code, own, neighbour):
            yield _of_overwriting(files, own, neighbour)
        elif files := _added(code, own, neighbour):
            yield _of_intruding(files, own, neighbour.name)
        explained.update(map(_folder, files))
    for folder in sorted(set(map(_folder, code)) - explained):
        if owner := _usual_owner(folder, own):
            yield _of_intruding([file for file in code if _folder(file) == folder], own, owner)


def _folder(file: str) -> str:
    return file.partition("/")[0]


def _overwritten(code: Sequence[str], own: Distribution, other: Distribution) -> list[str]:
    """Return the files that both ship with different contents, libraries first.

    The parts of a namespace package may all ship the same `__init__.py`.
    """
    shared = [file for file in code if other.files.get(file, own.files[file]) != own.files[file]]
    return sorted(shared, key=lambda file: file.endswith(".py"))


def _added(code: Sequence[str], own: Distribution, other: Distribution) -> list[str]:
    """Return the files that it adds to the other's package.

    A project that is split into several wheels requires its own parts.
    """
    entries = {f"{folder}/__init__.py" for folder in map(_folder, code)}
    theirs = (file for file in entries - own.files.keys() if file in other.files)
    folders = {folder for folder in map(_folder, theirs) if not _is_namespace(folder, other)}
    if not folders or own.key in _required(other):
        return []
    return [file for file in code if _folder(file) in folders]


def _is_namespace(folder: str, distribution: Distribution) -> bool:
    """Return whether several distributions are meant to share the folder.

    Each of NVIDIA's wheels has an `nvidia/__init__.py`, and all else one level down.
    """
    inside = [file for file in distribution.files if _folder(file) == folder]
    return len(inside) > 1 and sum(file.count("/") == 1 for file in inside) == 1


def _required(distribution: Distribution) -> Iterator[str]:
    for text in distribution.requires:
        try:
            yield canonicalize_name(Requirement(text).name)
        except InvalidRequirement:
            continue


def _usual_owner(folder: str, own: Distribution) -> str | None:
    """Return who usually owns the folder, for where the owner is not at hand.

    Another build of a project has its name in its own.
    """
    if folder in _ANYONES:
        return "any other wheel with the same oversight"
    if canonicalize_name(folder) in own.key:
        return None
    entries = [entry for entry in catalogue() if entry.module == folder]
    names = [canonicalize_name(name) for entry in entries for name in entry.distributions]
    if not names or any(name in own.key for name in names):
        return None
    return names[0]


def _of_overwriting(files: Sequence[str], own: Distribution, other: Distribution) -> Flaw:
    return Flaw(
        mechanism=overlapping_distributions.MECHANISM,
        variant=other.key,
        is_error=files[0] in own.native_files,
        title=f"{own.name} overwrites files of {other.name}",
        cause=f"Both list {plural(len(files), 'file')} with different content, such as {files[0]}. "
        "Installers do not check for that, so the one that is installed last wins, and removing "
        f"either breaks the other. Likely victims: {other.name}.",
        files=tuple(files),
        victims=(other.name,),
        advice=(_move(files, own),),
    )


def _of_intruding(files: Sequence[str], own: Distribution, owner: str) -> Flaw:
    folder = _folder(files[0])
    return Flaw(
        mechanism=overlapping_distributions.MECHANISM,
        variant=canonicalize_name(folder),
        title=f"{own.name} installs files into {folder}/, which is not its own folder",
        cause=f"It puts {plural(len(files), 'file')} there, such as {files[0]}. Installers let "
        "one package overwrite another's files, and removing either then breaks the other. Likely "
        f"victims: {owner}.",
        files=tuple(files),
        victims=(owner,),
        advice=(_move(files, own),),
    )


def _move(files: Sequence[str], own: Distribution) -> Advice:
    folders = listed([f"{folder}/" for folder in dict.fromkeys(map(_folder, files))])
    return Advice(
        f"Leave {folders} out of the wheel, or move those files into a package that only "
        f"{own.name} has"
    )
