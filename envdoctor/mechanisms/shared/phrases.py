"""Parts of sentences that several mechanisms use."""

from envdoctor.elf.names import stem
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.observation import packages_imported_by
from envdoctor.model.hypothesis import LOADER_SAID_QUIETLY, LOADER_SAID_SO, Sign
from envdoctor.model.trial import STARTUP

LONGEST_QUOTE = 48


def quote(evidence: Evidence, index: int) -> str:
    """Return the line with this number, as a sentence can hold it."""
    if index == STARTUP:
        return "Python's start-up"
    if (line := evidence.line(index)) is None:
        return "the program"
    if name := evidence.script.step(line).name:
        return name
    if len(line) <= LONGEST_QUOTE and "\n" not in line and "`" not in line:
        return f"`{line}`"
    if packages := packages_imported_by(line):
        return f"the line that uses {packages[0]}"
    return "the next line"


def loader_of(evidence: Evidence, path: str) -> str:
    """Return the line that loaded a file."""
    return quote(evidence, evidence.libraries.get(path, evidence.run.at))


def swallowed_note(evidence: Evidence) -> str:
    """Return a further sentence, with its leading space, if the loader's error was swallowed."""
    if not (load := evidence.swallowed):
        return ""
    who = evidence.files.package_of(load.root) or f"The code that asked for {stem(load.root)}"
    if raised := evidence.run.exception:
        return f" {who} hides that error, and the {raised.type} follows from it."
    return f" {who} hides that error, and the failure follows from it."


def loader_sign(evidence: Evidence) -> Sign:
    return LOADER_SAID_QUIETLY if evidence.swallowed else LOADER_SAID_SO


def branch(evidence: Evidence, path: str, *leaves: str, line: int | None = None) -> tuple[str, ...]:
    """Return a line, the libraries through which it reached a file, and what happened there."""
    loaded_at = evidence.libraries.get(path, evidence.run.at)
    if line is None:
        line = loaded_at
    route = [path]
    if path not in evidence.libraries or loaded_at == line:
        route = list(dict.fromkeys((evidence.route(path)[0], path)))
    if code := evidence.line(line):
        root = evidence.script.step(code).name or code
    else:
        root = quote(evidence, line)
    return (root, *map(evidence.files.describe, route), *leaves)


def one_branch(evidence: Evidence, path: str | None, leaf: str) -> tuple[tuple[str, ...], ...]:
    """Return a chain of one branch, or of none where there is no file or no line."""
    if not path or not evidence.run.lines:
        return ()
    return (branch(evidence, path, leaf),)
