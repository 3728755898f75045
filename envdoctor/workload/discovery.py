"""Which installed distributions hold or load native code, and which imports might reach it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from envdoctor.environment.distributions import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.workload.catalogue import entries_for
from envdoctor.workload.steps import is_module_name

MOST_CANDIDATES = 5
_LOADS_BY_HAND = re.compile(rb"(?:CDLL|LoadLibrary|\.dlopen|load_library)\((?!None)|ctypes\.cdll\b")
_NOT_SHIPPED_CODE = re.compile(r"(^|/)(tests?|testing|examples?|_vendor|vendored)/|__main__")
_INSTALLERS = {"pip", "setuptools", "wheel", "uv"}


def native_distributions(installed: Installed) -> list[Distribution]:
    left_out = _only_ours(installed) | _INSTALLERS
    return [
        each
        for key, each in sorted(installed.distributions.items())
        if key not in left_out and each.packages and candidate_modules(each, installed)
    ]


def candidate_modules(distribution: Distribution, installed: Installed) -> list[str]:
    """Imports that may load its native code, the most public first. Empty if it has none."""
    known = [entry.module for entry in entries_for(distribution.name)]
    known = [module for module in known[:1] if _has_module(distribution, module)]
    inner = list(_extensions(distribution, installed)) or list(_loaders(distribution))
    if not (known or inner or distribution.native_files):
        return []
    outer = [main_package(distribution, inner)]
    public = [name for module in inner[:2] for name in (re.split(r"\._", module)[0], module)]
    candidates = (name for name in (*known, *outer, *public) if name and is_module_name(name))
    return list(dict.fromkeys(candidates))[:MOST_CANDIDATES]


def main_package(distribution: Distribution, inner: list[str] | None = None) -> str | None:
    def unlikeliness(package: str) -> tuple[bool, ...]:
        holds_code = any(f"{module}.".startswith(f"{package}.") for module in inner or [])
        is_namesake = canonicalize_name(package) in distribution.key
        return package.startswith("_") or "__" in package, not is_namesake, not holds_code

    return min(distribution.packages, key=unlikeliness, default=None)


def _has_module(distribution: Distribution, module: str) -> bool:
    base = module.replace(".", "/")
    return any(file.startswith((f"{base}/", f"{base}.")) for file in distribution.files)


def _extensions(distribution: Distribution, installed: Installed) -> Iterator[str]:
    """Largest first. A plain `.so` named like a library is one, and cannot be imported."""

    def size(file: str) -> int:
        path = distribution.path(file)
        return os.path.getsize(path) if os.path.exists(path) else 0

    for file in sorted(distribution.native_files, key=size, reverse=True):
        base, _, suffix = os.path.basename(file).partition(".")
        is_library = suffix == "so" and base.startswith("lib")
        module = os.path.join(os.path.dirname(file), base).replace("/", ".")
        if (
            f".{suffix}" in installed.python.suffixes
            and not is_library
            and _is_shipped(file, module)
        ):
            yield module


def _loaders(distribution: Distribution) -> Iterator[str]:
    """Modules that open a library through ctypes or cffi. A deep one is often for another
    platform, so it only shows that its top-level package is worth a try."""
    for file in sorted(distribution.files, key=lambda file: file.count("/")):
        module = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if file.endswith(".py") and _is_shipped(file, module):
            try:
                source = Path(distribution.root, file).read_bytes()
            except OSError:
                continue
            if (b"ctypes" in source or b"ffi" in source) and _LOADS_BY_HAND.search(source):
                yield module if module.count(".") < 2 else main_package(distribution) or module


def _is_shipped(file: str, module: str) -> bool:
    return is_module_name(module) and not _NOT_SHIPPED_CODE.search(file)


def _only_ours(installed: Installed) -> set[str]:
    """envdoctor and what it needs, unless something else needs that too."""

    def with_requirements(keys: set[str]) -> set[str]:
        queue = list(keys)
        while queue:
            if distribution := installed.named(queue.pop()):
                wanted = {canonicalize_name(r.name) for r in installed.requirements(distribution)}
                queue += wanted - keys - {"envdoctor"}
                keys |= wanted - {"envdoctor"}
        return keys

    ours = with_requirements({"envdoctor"})
    return ours - with_requirements(installed.distributions.keys() - ours)
