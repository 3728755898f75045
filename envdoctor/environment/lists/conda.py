"""conda's environment.yml."""

import re
from pathlib import Path

import yaml
from packaging.requirements import InvalidRequirement, Requirement

from envdoctor.environment.lists.model import Listed, PackageList, Source, joined
from envdoctor.environment.lists.requirements import RequirementsReader
from envdoctor.errors import UsageError

# [channel::]name, and then perhaps a version, as in numpy=1.26.4=py311h64a7726_0 or numpy >=1.2
_SPEC = re.compile(
    r"(?:\S+::)?(?P<name>\w[\w.+-]*) *(?:(?:==?| )(?P<version>\d[^=, |]*)(?:[= ]\S+)?$)?"
)


def read_environment_file(file: Path, text: str, python_version: str) -> PackageList:
    parts = [PackageList(files=(file.resolve(),))]
    for node in _items(_compose(file, text), "dependencies", file):
        if isinstance(node, yaml.ScalarNode):
            parts.append(_conda_package(node.value, _place(file, node)))
        else:
            lines = [(_place(file, each), str(each.value)) for each in _items(node, "pip", file)]
            parts.append(RequirementsReader(python_version).read_lines(lines, file.parent))
    return joined(parts)


def _compose(file: Path, text: str) -> yaml.Node | None:
    """As nodes, which know their lines, and leave `1.10` a string."""
    try:
        node: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{file}, line {line} is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise UsageError(f"{file} is not valid YAML") from None
    return node


def _items(node: yaml.Node | None, key: str, file: Path) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            if name.value == key and isinstance(value, yaml.SequenceNode):
                return list(value.value)
    raise UsageError(f"{_place(file, node)}: conda expects a list under `{key}:` here")


def _conda_package(text: str, place: str) -> PackageList:
    if not (spec := _SPEC.match(text)):
        raise UsageError(f"{place}: {text[:80]!r} is not a conda package")
    if spec["name"] == "python":
        return PackageList(python=spec["version"] and spec["version"].rstrip(".*"))
    # conda's names and versions are freer than Python's, as in _libgcc_mutex and 9e.
    name = spec["name"].strip("_").replace("+", "x")
    is_exact = spec["version"] and "*" not in spec["version"]
    try:
        requirement = Requirement(f"{name}==={spec['version']}" if is_exact else name)
    except InvalidRequirement:
        raise UsageError(f"{place}: {text[:80]!r} is not a conda package") from None
    return PackageList((Listed(requirement, place, Source.CONDA),))


def _place(file: Path, node: yaml.Node | None) -> str:
    return f"{file}, line {node.start_mark.line + 1 if node else 1}"
