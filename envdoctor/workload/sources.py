"""`--from FILE`: the steps in a script, a notebook, a requirements file or a pyproject.toml."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from envdoctor.environment.distributions import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.errors import UsageError
from envdoctor.workload.config import config_in, read_text, read_toml
from envdoctor.workload.script_steps import ScriptSteps, read_script
from envdoctor.workload.steps import not_installed, resolve_steps

_INCLUDE = re.compile(r"(?:-r|--requirement)[ =]?\s*(.+)")
_NAMED_LINK = re.compile(r"[#&]egg=([\w.-]+)|(?:^|/)([\w.]+)-\d[^/]*\.(?:whl|tar\.gz|zip)\b")


@dataclass
class Sources:
    """Gathers from one file after another."""

    installed: Installed
    skip: tuple[str, ...]
    steps: list[str | Distribution] = field(default_factory=list)
    required: list[Distribution] = field(default_factory=list)  # steps if they hold native code
    scripts: list[ScriptSteps] = field(default_factory=list)
    then: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def read(self, file: Path) -> None:
        suffix = file.suffix.lower()
        if suffix == ".toml":
            self._project(file)
        elif suffix in (".txt", ".in", ".pip", ".lock") or (
            "requirements" in file.name.lower() and not suffix
        ):
            self._require(self._requirement_rows(file), file)
        elif suffix in (".py", ".pyw", ".ipynb", ""):
            self._script(file)
        else:
            raise UsageError(
                f"cannot take steps from {file}: it must be a script, a notebook, a requirements "
                "file or a pyproject.toml"
            )

    def _script(self, file: Path) -> None:
        script = read_script(file, self.installed, self.skip)
        self.scripts.append(script)
        self.steps += script.order.lines
        self.files += script.files
        self.notices += script.notices

    def _project(self, file: Path) -> None:
        document = read_toml(file)
        self.files.append(file)
        config = config_in(document, file)
        self.then += config.exercises
        self.skip += config.skip
        if config.steps:
            self.steps += resolve_steps(config.steps, self.installed)
            return
        match document:
            case {"project": {"dependencies": list(rows)}}:
                self._require(map(str, rows), file)
            case {"tool": {"poetry": {"dependencies": dict(table)}}}:
                plain = (
                    n for n, v in table.items() if isinstance(v, str) or self.installed.named(n)
                )
                self._require((name for name in plain if name != "python"), file)
            case _:
                raise UsageError(f"{file} lists no dependencies, and no [tool.envdoctor] steps")

    def _requirement_rows(self, file: Path) -> Iterator[str]:
        if file.resolve() in self.files:
            return
        self.files.append(file.resolve())
        for row in re.sub(r"\\[ \t]*\r?\n", " ", read_text(file)).splitlines():
            row = re.split(r"(?:^|\s)#|\s--(?:hash|config-settings)", row)[0].strip()
            if include := _INCLUDE.fullmatch(row):
                yield from self._requirement_rows(file.parent / include[1])
            elif re.match(r"-e\b|--editable|[./]|[\w+]+://|\S+\.whl$", row):
                if link := _NAMED_LINK.search(row):
                    yield link[1] or link[2]
                else:
                    self.notices.append(
                        f"Left out: a line of {file.name} that gives a path and no name."
                    )
            elif row and not row.startswith("-"):
                yield row

    def _require(self, rows: Iterable[str], file: Path) -> None:
        for row in rows:
            try:
                requirement = Requirement(row)
            except InvalidRequirement:
                raise UsageError(f"{file}: {row[:80]!r} is not a requirement") from None
            if not self.installed.applies(requirement):
                continue
            if distribution := self.installed.named(requirement.name):
                self.required.append(distribution)
            elif requirement.name.lower() not in map(str.lower, self.skip):
                raise UsageError(f"{file}: {not_installed(requirement.name, self.installed)}")
