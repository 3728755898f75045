"""Which installed distributions hold or load native code, and which imports might reach it."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.unlisted import unlisted_packages
from envdoctor.knowledge.catalogue import Entry, entries_for
from envdoctor.source.names import is_module_name

MOST_CANDIDATES = 5
NATIVE_MODULES_TRIED = 2
MOST_OPTIONAL = 40  # modules to try in one distribution; mypyc makes an extension of every file
_LOADS_BY_HAND = re.compile(rb"(?:CDLL|LoadLibrary|\.dlopen|load_library)\((?!None)|ctypes\.cdll\b")
_LOADER_WORDS = (b"CDLL(", b"LoadLibrary(", b".dlopen(", b"load_library(", b"ctypes.cdll")
_NOT_SHIPPED_CODE = re.compile(r"(^|/)(tests?|testing|examples?|_vendor|vendored)/|__main__")
_TEST_EXTENSION = re.compile(r"tests?(_|$)")
_INSTALLERS = {"pip", "setuptools", "wheel", "uv"}


def native_distributions(installed: Installed) -> tuple[list[Distribution], dict[str, str]]:
    """Return the distributions to scan, and why each other native one is left out."""
    ours = _only_ours(installed)
    offered, skipped = [], {}
    unlisted = (package for package in unlisted_packages(installed) if package.native_files)
    everything = (*installed.distributions.values(), *unlisted)
    for distribution in sorted(everything, key=lambda distribution: distribution.key):
        if distribution.key in ours or distribution.key in _INSTALLERS:
            if distribution.native_files:
                skipped[distribution.name] = "only envdoctor or an installer needs it"
        elif distribution.native_files or (
            distribution.packages and candidate_modules(distribution, installed)
        ):
            offered.append(distribution)
    return offered, skipped


def candidate_modules(distribution: Distribution, installed: Installed) -> list[str]:
    """Return imports that may load its native code, the most public first."""
    entries = entries_for(distribution.name)[:1]
    known = [entry.module for entry in entries if _is_installed(entry, installed, distribution)]
    native = list(extensions(distribution, installed)) or list(_loaders(distribution))
    if not (known or native or distribution.native_files):
        return []
    names = [*known, main_package(distribution, native)]
    for module in native[:NATIVE_MODULES_TRIED]:
        names += [_public_part(module), module]
    candidates = (name for name in names if name and is_module_name(name))
    return list(dict.fromkeys(candidates))[:MOST_CANDIDATES]


def optional_modules(distribution: Distribution, installed: Installed) -> list[str]:
    """Return imports that may load more native code: packages, public modules, private ones."""
    native = list(extensions(distribution, installed))
    holders = [name for name in distribution.packages if _holds_native_code(distribution, name)]
    modules = {*holders, *map(_public_part, native), *native}
    modules |= {_public_part(module.rpartition(".")[0]) for module in native if "." in module}

    rank = {module: number for number, module in enumerate(native)}

    def precedence(module: str) -> tuple[bool, int, int, str]:
        return is_private(module), rank.get(module, -1), module.count("."), module

    return sorted(filter(is_module_name, modules), key=precedence)[:MOST_OPTIONAL]


def is_private(module: str) -> bool:
    return "._" in f".{module}"


def main_package(distribution: Distribution, native: Sequence[str] = ()) -> str | None:
    """Return the package that a user would import. `native` modules load native code."""

    def unlikeliness(package: str) -> tuple[bool, ...]:
        holds_code = any(f"{module}.".startswith(f"{package}.") for module in native)
        is_namesake = canonicalize_name(package) in distribution.key
        is_internal = package.startswith("_") or "__" in package
        return is_internal, not is_namesake, not holds_code

    return min(distribution.packages, key=unlikeliness, default=None)


def extensions(distribution: Distribution, installed: Installed) -> dict[str, str]:
    """Return each extension module's file, largest first.

    A plain lib*.so is no module. MPI.mpich.abi3.so is one build of MPI, which its package picks.
    """
    found = {}
    tagged = tuple(suffix for suffix in installed.python.suffixes if suffix != ".so")
    for file in distribution.native_files:
        base, _, suffix = os.path.basename(file).partition(".")
        is_module = file.endswith(tagged) or (suffix == "so" and not base.startswith("lib"))
        module = os.path.join(os.path.dirname(file), base).replace("/", ".")
        if is_module and _is_shipped(file, module) and not _TEST_EXTENSION.search(module):
            found[module.removesuffix(".__init__")] = distribution.path(file)
    return dict(sorted(found.items(), key=lambda item: _size(item[1]), reverse=True))


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0


def _public_part(module: str) -> str:
    return module.partition("._")[0]


def _holds_native_code(distribution: Distribution, package: str) -> bool:
    folder = package.replace(".", "/") + "/"
    return any(file.startswith(folder) for file in distribution.native_files)


def _is_installed(entry: Entry, installed: Installed, distribution: Distribution) -> bool:
    """Return whether the module is there, perhaps in a partner, as psycopg-binary's is."""
    base = entry.module.replace(".", "/")
    holders = (distribution, *filter(None, map(installed.named, entry.distributions)))
    return any(
        file.startswith((f"{base}/", f"{base}.")) for holder in holders for file in holder.files
    )


def _loaders(distribution: Distribution) -> Iterator[str]:
    """Yield the modules that open a library through ctypes or cffi.

    A deep one is often for another platform, so it only shows that its top-level package is worth a
    try.
    """
    for file in sorted(distribution.files, key=lambda file: file.count("/")):
        module = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if not file.endswith(".py") or not _is_shipped(file, module):
            continue
        if not _opens_a_library(Path(distribution.root, file)):
            continue
        if module.count(".") < 2:
            yield module
        else:
            yield main_package(distribution) or module


@functools.cache
def _opens_a_library(file: Path) -> bool:
    try:
        source = file.read_bytes()
    except OSError:
        return False
    if not any(word in source for word in _LOADER_WORDS):  # far quicker than the pattern
        return False
    return (b"ctypes" in source or b"ffi" in source) and bool(_LOADS_BY_HAND.search(source))


def _is_shipped(file: str, module: str) -> bool:
    return is_module_name(module) and not _NOT_SHIPPED_CODE.search(file)


def _only_ours(installed: Installed) -> set[str]:
    """Return envdoctor and what it needs, unless something else needs that too."""
    if not (envdoctor := installed.named("envdoctor")):
        return set()
    ours = {envdoctor.key, *installed.all_required(envdoctor)}
    others = [other for other in installed.distributions.values() if other.key not in ours]
    # What a project needs only by way of envdoctor is still ours.
    direct = {canonicalize_name(r.name) for other in others for r in installed.requirements(other)}
    shared = filter(None, map(installed.named, (direct & ours) - {envdoctor.key}))
    for distribution in shared:
        ours -= {distribution.key, *installed.all_required(distribution)}
    return ours
