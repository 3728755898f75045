"""A wheel for another CPU, another Python or another C library, or a file that is no library."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.environment.metadata import Distribution
from envdoctor.evidence import loader_errors
from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms.abi_mismatch.mechanism import MECHANISM
from envdoctor.mechanisms.shared.phrases import swallowed_note
from envdoctor.model.change import Install, Way
from envdoctor.model.environment import Interpreter
from envdoctor.model.hypothesis import (
    CERTAIN,
    VERY_STRONG,
    Advice,
    Description,
    Hypothesis,
    Proof,
    Sign,
    Suggestion,
)

FOREIGN_FILE = Sign("the file that the loader refused is for another machine", CERTAIN)
FOREIGN_NAME = Sign("the package's extension is named for another Python or machine", VERY_STRONG)

_CPUS = {
    "X86_64": "x86-64",
    "AARCH64": "aarch64 (64-bit ARM)",
    "386": "32-bit x86",
    "ARM": "32-bit ARM",
}
_REFUSALS = {
    "invalid ELF header": "is not a Linux library: it is for another system, or is damaged",
    "file too short": "is cut short, as after an install that ran out of disk",
    "wrong ELF class": "was built for another word size",
    "ELF load command": "is damaged, or was built for another page size",
    "ELF file OS ABI invalid": "was built for another system",
    "Exec format error": "was built for another CPU",
}
_C_LIBRARIES = {
    r"libc\.musl-|ld-musl-": "was built for musl, as on Alpine, and this system has glibc",
    r"ld-linux-|libc\.so\.6": "was built for glibc, and this system has musl, as Alpine does",
}
_TAGGED = re.compile(
    r"(?P<module>.+?)\.(?:cpython-|cp)(?P<major>\d)(?P<minor>\d+)(?P<flags>[a-z]*)"
    r"-(?P<platform>[\w-]+)\.(?:so|pyd)"
)


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    for path, problem in _refused_files(evidence):
        yield _hypothesis(evidence, path, problem, FOREIGN_FILE)
    for path, problem in _misnamed_extensions(evidence):
        yield _hypothesis(evidence, path, problem, FOREIGN_NAME)


def _hypothesis(evidence: Evidence, path: str, problem: str, sign: Sign) -> Hypothesis:
    """Blame a foreign file. `path` is empty where the text does not say which it is."""
    package = evidence.distribution_behind(path)
    facts = _Foreign(evidence, path, problem, package)
    if not path:
        return Hypothesis(MECHANISM, facts, (sign,), involved=(package or "",))
    involved = (evidence.files.who(path),)
    return Hypothesis(MECHANISM, facts, (sign,), involved=involved, libraries=(path,))


def _refused_files(evidence: Evidence) -> Iterator[tuple[str, str]]:
    for marker, problem in _REFUSALS.items():
        if path := loader_errors.file_before(evidence.loader_said, marker):
            yield path, problem
    if not (name := evidence.missing_file):
        return
    for pattern, problem in _C_LIBRARIES.items():
        if re.match(pattern, os.path.basename(name)):
            yield evidence.requester_of(name) or "", problem
    yield from _files_for_another_cpu(evidence, name)


def _files_for_another_cpu(evidence: Evidence, name: str) -> Iterator[tuple[str, str]]:
    """Yield the files of this name that the loader passed over, as they are for another CPU."""
    files, installed = evidence.files, evidence.files.installed
    if not installed or not (python := files.library(installed.python.executable)):
        return
    paths = [name] if "/" in name else installed.files_named(name)
    for path in paths:
        library = files.library(path)
        if library and library.machine != python.machine:
            theirs = _CPUS.get(library.machine, library.machine)
            ours = _CPUS.get(python.machine, python.machine)
            yield path, f"was built for {theirs}, and this machine is {ours}"


def _misnamed_extensions(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """Yield an extension that Python calls missing, because it is tagged for another Python."""
    installed = evidence.files.installed
    if not installed or not evidence.alone or not evidence.raised:
        return
    missing_names: set[str] = set()
    owners = [installed.named(package) for package in evidence.packages]
    for raised in evidence.raised:
        missing_names.update(re.findall(r"\w+", raised.module or ""))
        missing_names.update(re.findall(r"'(\w+)'", raised.message))
        owners += installed.providing(raised.module or "")
    types = [raised.type for raised in evidence.raised]
    is_import_error = any("Import" in name or "Module" in name for name in types)
    for distribution in dict.fromkeys(filter(None, owners)):
        foreign, has_usable = _foreign_extensions(distribution, installed.python)
        for tag in foreign:
            is_named = os.path.basename(tag["module"]) in missing_names
            if is_named or (is_import_error and not has_usable):
                yield distribution.path(tag[0]), _describe_tag(tag, installed.python)
                return


def _foreign_extensions(
    distribution: Distribution, python: Interpreter
) -> tuple[list[re.Match[str]], bool]:
    """Return its modules that have no file for this Python, and whether any other has one."""
    files = distribution.files
    tags = list(filter(None, map(_TAGGED.fullmatch, files)))

    def has_usable_file(module: str) -> bool:
        return any(module + suffix in files for suffix in python.suffixes)

    foreign = [tag for tag in tags if not has_usable_file(tag["module"])]
    return foreign, len(foreign) < len(tags)


def _describe_tag(tag: re.Match[str], python: Interpreter) -> str:
    own = _TAGGED.fullmatch(f"module{python.suffixes[0]}")
    version = f"{tag['major']}.{tag['minor']}"
    if not python.version.startswith(f"{version}."):
        return f"was built for Python {version}, and this is Python {python.version}"
    if own and own["platform"] != tag["platform"]:
        return f"was built for {tag['platform']}, and this Python is for {own['platform']}"
    return f"was built for another kind of Python {version}, such as the free-threaded one"


@dataclass(frozen=True)
class _Foreign:
    evidence: Evidence
    path: str
    problem: str
    package: str | None

    def describe(self, proof: Proof | None) -> Description:
        evidence, package = self.evidence, self.package
        file = package or "The package"
        if self.path:
            file = evidence.files.describe(self.path)
        remedy: Suggestion = Advice(
            "Install the package again on this machine, with the Python that runs it"
        )
        if "/lib-dynload/" in self.path:
            package, remedy = "Python", Advice("Install this Python again, as the file is its own")
        elif package:
            summary = f"Reinstall {package} on this machine, with the Python that runs it"
            remedy = Install(summary, (package,), way=Way.REINSTALL)
        how, state = "", "is damaged"
        if self.problem != _REFUSALS["file too short"]:
            how = " That happens when packages are copied from elsewhere, or unpacked by hand."
            state = "was not built for this machine"
        return Description(
            f"{file} {self.problem}.{how}{swallowed_note(evidence)}",
            advice=(remedy,),
            headline=f"{package or 'A package'} {state}",
        )
