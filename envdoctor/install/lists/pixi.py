"""pixi.lock, which holds conda's packages and pip's for several environments and platforms."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from envdoctor.english import listed
from envdoctor.environment.machine import conda_platform
from envdoctor.errors import UsageError
from envdoctor.install.lists.conda import conda_package, is_archive, of_archive
from envdoctor.install.lists.documents import parse_yaml
from envdoctor.install.lists.locks import at_location, from_an_index, pinned
from envdoctor.install.lists.model import Listed, PackageList, Source, joined
from envdoctor.model.index import Index

VERSIONS = ("4", "5", "6", "7")


class _Package(msgspec.Struct):
    conda: str = ""
    conda_source: str = ""  # as in `name[variant] @ folder`
    pypi: str = ""
    url: str = ""  # this or `path` is where it is, until version 6
    path: str = ""
    name: str = ""
    version: str = ""
    sha256: str = ""

    @property
    def location(self) -> str:
        return self.conda or self.conda_source or self.pypi or self.url or self.path


class _Environment(msgspec.Struct):
    indexes: list[str] = []
    packages: dict[str, list[_Package]] = {}  # by platform, each with only its location


class _Platform(msgspec.Struct):
    name: str
    subdir: str = ""  # conda's name for it, if the project has given it another


class _Lock(msgspec.Struct):
    version: str
    environments: dict[str, _Environment]
    packages: list[_Package]
    platforms: list[_Platform] = []


def read_pixi_lock(file: Path, text: str, environment_name: str) -> PackageList:
    """Read the environment of this name, or the default one if the lock has no such."""
    try:
        lock = msgspec.convert(parse_yaml(file, text), _Lock)
        if lock.version not in VERSIONS:
            raise UsageError(f"{file} is a pixi.lock of version {lock.version}, which is not read")
        name = environment_name if environment_name in lock.environments else "default"
        found = joined([PackageList(files=(file.resolve(),)), *_read_packages(lock, name, file)])
    except (msgspec.ValidationError, ValueError) as error:
        raise UsageError(f"{file} is not a whole pixi.lock: {str(error).splitlines()[0]}") from None
    packages = tuple(replace(package, is_locked=True) for package in found.packages)
    return replace(found, packages=packages)


def _read_packages(lock: _Lock, name: str, file: Path) -> Iterator[PackageList]:
    environment = lock.environments.get(name, _Environment())
    here = conda_platform()
    names = [here, *(entry.name for entry in lock.platforms if entry.subdir == here)]
    chosen = next((name for name in names if name in environment.packages), None)
    if not chosen:
        others = f", only for {listed(list(environment.packages))}" if environment.packages else ""
        raise UsageError(f"{file} has no {name} environment for {here}{others}")
    details = {package.location: package for package in lock.packages}
    for entry in environment.packages[chosen]:
        if not (package := details.get(entry.location)):
            raise UsageError(f"{file} is not a whole pixi.lock: it uses a package that it lacks")
        if entry.pypi:
            yield PackageList((_of_pypi(package, environment, file),))
        elif is_archive(entry.location):
            yield of_archive(entry.location, str(file))
        else:  # pixi builds it from source
            built = package.name or entry.location.partition(" ")[0].partition("[")[0]
            yield conda_package(built, package.version, "", str(file))


def _of_pypi(package: _Package, environment: _Environment, file: Path) -> Listed:
    requirement, location = pinned(package.name, package.version), package.location
    hashes = (f"sha256:{package.sha256}",) if package.sha256 else ()
    found = at_location(requirement, location.removeprefix("direct+"), file, hashes)
    if not location.startswith(("https://", "http://")):
        return found
    index = Index(environment.indexes[0].rstrip("/")) if len(environment.indexes) == 1 else None
    link = found.link if found.source is Source.WHEEL else ""
    return from_an_index(Listed(requirement, str(file), hashes=hashes, index=index), link)
