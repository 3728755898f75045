"""conda's lists: environment.yml, and the output of `conda list --export` and `--explicit`."""

import contextlib
import itertools
import re
from dataclasses import replace
from pathlib import Path

import yaml
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envdoctor.errors import UsageError
from envdoctor.install.lists.documents import yaml_nodes
from envdoctor.install.lists.model import Listed, PackageList, Source, joined
from envdoctor.install.lists.requirements import RequirementsReader, file_name, quoted

# As in conda-forge::numpy=1.26.4=py311h64a7726_0, numpy >=1.2 or numpy[version='1.2']
_SPEC = re.compile(
    r"(?:\S+::)?(?P<name>\w[\w.+-]*)(?P<release>(?: *[=<>!~*]| +\d)[^\[]*)? *(?P<keys>\[.*\])?"
)
_PIN = re.compile(r"=?=? *(?P<version>[\w.*+][\w.*+!]*)(?:[= ] *(?P<build>[\w.*+]+))?")
_KEY = re.compile(r"""(\w+) *= *(?:["']([^"']*)|([^, \]]*))""")
_ARCHIVE = re.compile(r"(\w[\w.+-]*)-([\w.+!]+)-([\w.+]+)\.(?:conda|tar\.bz2)")
_EXPLICIT = re.compile(r"^[ \t]*@EXPLICIT[ \t]*$", re.MULTILINE | re.IGNORECASE)
_EXPORT_HEADER = re.compile(r"^# \$ conda create --name", re.MULTILINE)
_EXPORTED = re.compile(r"^[ \t]*[\w.:/+-]+=[\w.+!]+=[\w.+]+[ \t]*$", re.MULTILINE)
_BUILDS_OF_PIP = ("pypi_0", "dev_0")  # with which conda lists what it did not install


def is_explicit_list(text: str) -> bool:
    return bool(_EXPLICIT.search(text))


def is_export(text: str) -> bool:
    """Return whether it is from `conda list --export`, to which mamba gives no header."""
    return bool(_EXPORT_HEADER.search(text) or (_EXPORTED.search(text) and "==" not in text))


def read_explicit_list(file: Path, text: str) -> PackageList:
    lines = itertools.dropwhile(lambda line: not is_explicit_list(line[1]), _lines(file, text))
    parts = [of_archive(link, place) for place, link in lines if not is_explicit_list(link)]
    return joined([PackageList(files=(file.resolve(),), omits_pip=True), *parts])


def read_export(file: Path, text: str) -> PackageList:
    """Read from the first package on, since mamba prints a title."""
    lines = itertools.dropwhile(lambda line: not _SPEC.fullmatch(line[1]), _lines(file, text))
    parts = [_of_spec(spec, place) for place, spec in lines]
    return joined([PackageList(files=(file.resolve(),)), *parts])


def read_environment_file(file: Path, text: str, python_version: str) -> PackageList:
    parts = [PackageList(files=(file.resolve(),))]
    for node in _items(yaml_nodes(file, text), "dependencies", file):
        if isinstance(node, yaml.ScalarNode):
            parts.append(_of_spec(node.value.strip(), _place(file, node)))
        else:
            lines = [(_place(file, item), str(item.value)) for item in _items(node, "pip", file)]
            parts.append(RequirementsReader(python_version).read_lines(lines, file.parent))
    return joined(parts)


def is_archive(link: str) -> bool:
    return bool(_ARCHIVE.fullmatch(file_name(link)))


def of_archive(link: str, place: str) -> PackageList:
    """Return the package at a URL or a path, whose file is named NAME-VERSION-BUILD."""
    if not (archive := _ARCHIVE.fullmatch(file_name(link))):
        raise UsageError(f"{place}: {quoted(file_name(link))} is not the file of a conda package")
    return conda_package(archive[1], archive[2], archive[3], place)


def conda_package(name: str, version: str, build: str, place: str) -> PackageList:
    """Return one package. Its version may be a range, and like its build it may be empty."""
    name = name.lower()
    is_pinned = bool(re.fullmatch(r"\w[\w.+!]*", version))
    if name == "python":
        series = version.rstrip(".*")
        return PackageList(python=series if re.fullmatch(r"\d[\w.]*", series) else None)
    if name.startswith("__"):  # a property of the machine, such as __glibc
        return PackageList()
    # conda's names and versions are freer than Python's, as in _libgcc_mutex and 9e.
    requirement = Requirement("conda")
    requirement.name = name
    with contextlib.suppress(InvalidSpecifier):  # a range that Python cannot say allows any
        requirement.specifier = SpecifierSet(
            f"==={version}" if is_pinned else re.sub(r"^([\d.]+?)\.?\*$", r"==\1.*", version)
        )
    return PackageList((Listed(requirement, place, Source.CONDA, build=build),))


def _of_spec(text: str, place: str) -> PackageList:
    if not (spec := _SPEC.fullmatch(text)):
        raise UsageError(f"{place}: {quoted(text)} is not a conda package")
    keys = {key: in_quotes or bare for key, in_quotes, bare in _KEY.findall(spec["keys"] or "")}
    version, build = (keys.get("version") or spec["release"] or "").strip(), keys.get("build", "")
    if pin := _PIN.fullmatch(version):
        version, build = pin["version"], pin["build"] or build
    found = conda_package(spec["name"], version, build, place)
    if build in _BUILDS_OF_PIP:
        with contextlib.suppress(InvalidRequirement):
            listed = Listed(Requirement(f"{spec['name']}=={version}"), place)
            return replace(found, packages=(listed,))
    return found


def _lines(file: Path, text: str) -> list[tuple[str, str]]:
    """Return each line that is not blank or a comment, after its place."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.split("\n"))
    return [(f"{file}, line {number}", line) for number, line in enumerate(lines, 1) if line]


def _items(node: yaml.Node | None, key: str, file: Path) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            if name.value == key and (isinstance(value, yaml.SequenceNode) or not value.value):
                return list(value.value)
    raise UsageError(f"{_place(file, node)}: conda expects a list under `{key}:` here")


def _place(file: Path, node: yaml.Node | None) -> str:
    return f"{file}, line {node.start_mark.line + 1 if node else 1}"
