"""A reproducer for another machine: a script with inline metadata (PEP 723), for `uv run`."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence

from envdoctor.environment.metadata import Distribution
from envdoctor.environment.variables import eager_imports, is_set_in_time
from envdoctor.evidence.files import LocalFiles, is_runtime
from envdoctor.evidence.shadows import needs
from envdoctor.install.provenance import provenance, why_from_no_index
from envdoctor.knowledge.system_libraries import providers_of
from envdoctor.model.trial import Run
from envdoctor.printable import printable
from envdoctor.report.common import distributions_used
from envdoctor.source.names import literal

# The loader and Python read their variables as the process starts, so the script must start again.
_RESTART = """\
if any(os.environ.get(name) != value for name, value in _settings.items()):
    os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, **_settings})"""


def portable_script(
    lines: Sequence[str], failed: Run, variables: Mapping[str, str], files: LocalFiles
) -> str:
    """Return the reproducer as a script for another machine.

    `variables` are those that the reproducer on this machine carries.
    """
    needed = _needed(lines, failed, files)
    pins = [
        f"{package.name}=={package.version}" for package in needed if _is_public(package, files)
    ]
    settings = {name: value for name, value in variables.items() if "/" not in value}
    settings |= eager_imports(settings)
    header = [
        "/// script",
        f'requires-python = "=={files.installed.python.minor_version}.*"',
        f"dependencies = {json.dumps(pins)}",
        "///",
    ]
    notes = _notes(needed, sorted(variables.keys() - settings.keys()), failed, files)
    rows = (*map(_comment, header), "", *map(_comment, notes), *_lines_that_set(settings), *lines)
    return "\n".join(rows)


def _is_public(distribution: Distribution, files: LocalFiles) -> bool:
    """Otherwise the script would install a stranger's package of that name."""
    is_private = provenance(files.installed).private_index_of(distribution.name)
    return not is_private and not why_from_no_index(distribution)


def _comment(text: str) -> str:
    """Keep it on one line, or a package's name or version could end the comment and add code."""
    return f"# {printable(' '.join(text.split()))}"


def _needed(lines: Sequence[str], failed: Run, files: LocalFiles) -> list[Distribution]:
    used = distributions_used(lines, failed.libraries, files.installed)
    return sorted(
        (package for package in used if not package.is_conda_record), key=lambda each: each.key
    )


def _notes(
    needed: Sequence[Distribution], with_paths: Sequence[str], failed: Run, files: LocalFiles
) -> Iterator[str]:
    if packages := _system_packages(failed, files):
        yield f"It also needs these Debian or Ubuntu packages: {' '.join(packages)}"
    if own := [package.name for package in needed if not _is_public(package, files)]:
        yield f"It also needs these, which came from no public index: {', '.join(own)}"
    if variants := [
        package.name for package in needed if "+" in package.version and not package.origin
    ]:
        yield f"These builds come from their makers' own index: {', '.join(variants)}"
    if any(map(files.is_shared, failed.libraries)):
        yield "It failed with conda's own libraries, so it may take a conda environment."
    if with_paths:
        yield f"It failed with these set to local paths: {', '.join(with_paths)}"


def _system_packages(failed: Run, files: LocalFiles) -> list[str]:
    """Return the Debian packages of the system libraries that a Python package asks for."""
    in_packages = [path for path in failed.libraries if files.package_of(path)]
    asked_for = {name for path in in_packages for name in needs(files, path)}
    asked_for |= {os.path.basename(load.name) for load in failed.loads if load.dlopened}
    names = {files.name(path) for path in failed.libraries if _is_of_the_system(path, files)}
    needed = [name for name in names & asked_for if not _comes_with_any_linux(name)]
    return sorted({providers_of(name).apt for name in needed})


def _is_of_the_system(path: str, files: LocalFiles) -> bool:
    if not path.startswith(("/usr/lib", "/lib")):
        return False
    return not files.package_of(path) and not files.is_python(path)


def _comes_with_any_linux(name: str) -> bool:
    """Return whether any Linux that has Python has this library."""
    return is_runtime(name) or name == "libz.so.1"


def _lines_that_set(variables: Mapping[str, str]) -> Iterator[str]:
    if not variables:
        return
    pairs = ", ".join(f"{literal(name)}: {literal(value)}" for name, value in variables.items())
    if all(map(is_set_in_time, variables)):
        yield f"import os; os.environ.update({{{pairs}}})"
    else:
        yield from ("import os, sys", f"_settings = {{{pairs}}}", _RESTART)
