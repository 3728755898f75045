"""A variable points a library at the data files of another installation."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.environment.secrets import is_secret
from envdoctor.evidence.evidence import Evidence
from envdoctor.model.change import SetVariable
from envdoctor.model.hypothesis import (
    SLIGHT,
    STRONG,
    Description,
    Hypothesis,
    Inherited,
    Mechanism,
    Proof,
    Sign,
)
from envdoctor.model.trial import EXIT

MECHANISM = Mechanism("foreign-data-files")
READ_BY_A_LIBRARY = Sign("a library of the failing package holds the variable's name", SLIGHT)
IN_THE_MESSAGE = Sign("the failure names the variable or its folder", SLIGHT)
READ_AND_NAMED = Sign("a library holds the variable's name, and the failure names it", STRONG)
MOST_CANDIDATES = 3

# These say where programs, code and scratch files are, and not where a library's data is.
_NOT_FOR_DATA = re.compile(
    r"_|HOME|PATH|PWD|OLDPWD|SHELL|TE?MP(DIR)?|VIRTUAL_ENV|XAUTHORITY"
    r"|(LD|XDG|CONDA|MAMBA|PYENV|PIP|UV)_\w+|PYTHON\w*"
)


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    run = evidence.run
    has_complained = run.outcome in ("exception", "exit") or run.signal == "SIGABRT"
    is_at_exit = bool(run.lines) and run.failing_line == EXIT and not run.exception
    if not has_complained or is_at_exit or not evidence.alone or not evidence.files.installed:
        return
    candidates = (_candidate(evidence, name, value) for name, value in _folders(evidence))
    ranked = sorted(filter(None, candidates), key=lambda hypothesis: -hypothesis.score)
    yield from ranked[:MOST_CANDIDATES]


def _folders(evidence: Evidence) -> Iterator[tuple[str, str]]:
    for name, value in evidence.variables.items():
        if value.startswith("/") and not _NOT_FOR_DATA.fullmatch(name) and not is_secret(name):
            yield name, value


def _candidate(evidence: Evidence, name: str, value: str) -> Hypothesis | None:
    files, said = evidence.files, evidence.exception_text or evidence.said
    is_mentioned = name in said or f"{value.rstrip('/')}/" in said
    # A failure that names no package, as in a call from the user's own line, may be in any.
    packages = evidence.packages or list(filter(None, map(files.package_of, evidence.libraries)))
    own = (path for path in evidence.libraries if files.package_of(path) in packages)
    reader = next((path for path in own if files.contains(path, f"{name}\0")), None)
    if reader:
        sign = READ_AND_NAMED if is_mentioned else READ_BY_A_LIBRARY
        package = files.who(reader)
    elif is_mentioned:
        sign = IN_THE_MESSAGE
        package = packages[0] if packages else ""
    else:
        return None
    return Hypothesis(
        MECHANISM,
        _ForeignData(evidence, name, value, package, reader),
        (sign,),
        (SetVariable(name, None),),
        involved=(package, name),
        libraries=(reader,) if reader else (),
        difference=Inherited(name),
    )


@dataclass(frozen=True)
class _ForeignData:
    evidence: Evidence
    name: str
    value: str
    package: str
    reader: str | None

    def describe(self, proof: Proof | None) -> Description:
        reader = self.package or "The package"
        if self.reader:
            reader = self.evidence.files.describe(self.reader)
        effect = "It cannot use what is there."
        if not os.path.exists(self.value):
            effect = "Nothing is at that path."
        return Description(
            f"The environment variable {self.name} is set to {self.value}{self._whose()}. {reader} "
            f"looks there for its data, in place of its own. {effect}",
            headline=f"{self.name} leads {self.package or 'a package'} to the wrong data",
        )

    def _whose(self) -> str:
        installed = self.evidence.files.installed
        if not installed:
            return ""
        try:
            names = os.listdir(self.value)
        except OSError:  # the variable may name a file, or a folder that is gone or unreadable
            return ""
        for name in names:
            path = os.path.realpath(os.path.join(self.value, name))
            for owner, _ in installed.listing(path):
                return f", which belongs to {owner.name} {owner.version}"
        return ""
