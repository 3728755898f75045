"""An ordinary exception, with no sign of a native cause."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.evidence.dropped_name import module_that_lacks_it
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.exceptions import REFUSED_ARGUMENTS
from envdoctor.evidence.known_messages import find_matches
from envdoctor.evidence.namesake import Namesake
from envdoctor.evidence.own_error import is_in_an_import
from envdoctor.model.hypothesis import (
    CERTAIN,
    Advice,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)
from envdoctor.model.stack import Raised

MECHANISM = Mechanism("python-error", is_native=False)
OWN_FILE_HIDES_A_MODULE = Sign("the user's file was imported in place of a module", CERTAIN)
LONGEST_MESSAGE = 300

_ABSENT = re.compile(r"No module named '?(\w+)'?")


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if namesake := evidence.namesake:
        signs = (OWN_FILE_HIDES_A_MODULE,)
        yield Hypothesis(MECHANISM, _describe(namesake), signs, involved=(namesake.module,))


def _describe(namesake: Namesake) -> Description:
    module = namesake.module
    own = f"{module} folder" if namesake.is_a_folder else f"{module}.py"
    other = f"Python's own {module}"
    if module not in sys.stdlib_module_names:
        other = f"the installed {module}"
    return Description(
        f"`import {module}` gets your {own} in place of {other}, since Python looks beside the "
        "program first. That is an ordinary mistake, and no conflict between packages.",
        advice=(Advice(f"Rename your {own}, and change your own imports of it to match"),),
        headline=f"your {own} hides {other}",
    )


def hypothesis(evidence: Evidence, exception: Raised) -> Hypothesis:
    facts = _Ordinary(evidence, exception)
    if evidence.run.lines:
        return Hypothesis(MECHANISM, facts)
    return Hypothesis(MECHANISM, facts, involved=(exception.root.type, facts.package or ""))


@dataclass(frozen=True)
class _Ordinary:
    evidence: Evidence
    exception: Raised

    @property
    def package(self) -> str | None:
        frame = self.exception.root.frame
        return self.evidence.files.package_of(frame.file) if frame else None

    def describe(self, proof: Proof | None) -> Description:
        outer, root = self.exception, self.exception.root
        guess, advice = self._mismatch() or self._earlier_failure() or ("", self._for_absence())
        sentences = [f"Python raised an ordinary exception{self._where()}: {_first_row(root)}"]
        if not sentences[0].endswith("?"):
            sentences[0] += "."
        sentences += filter(None, [guess])
        if root.cause:
            sentences.append(f"It came while {_first_row(root.cause)} was being handled.")
        elif outer is not root:
            sentences.append(f"The {outer.type} at the end only follows from it.")
        if self.evidence.is_a_combination:
            sentences.append("It comes only when these lines run together.")
        sentences.append("Nothing points to a conflict between native libraries.")
        return Description(" ".join(sentences), advice=(advice,) if advice else ())

    def _mismatch(self) -> tuple[str, Advice] | None:
        """Return a guess and its advice, if the package seems written for other neighbours."""
        root, files = self.exception.root, self.evidence.files
        if not self.package:
            return None
        package, lacking = files.distribution(self.package), module_that_lacks_it(root)
        guess = f"{package} may have been written for another"
        if lacking in sys.stdlib_module_names:
            advice = Advice(f"Upgrade {package}, or use a version of Python that it supports")
            return f"{guess} version of Python.", advice
        if files.installed:  # there, the files show whose name it is
            return None
        if lacking and lacking != self.package:
            advice = Advice(f"Upgrade {package}, or go back to an older {lacking}")
            return f"{guess} release of {lacking}.", advice
        if self._has_chosen_the_arguments():
            advice = Advice(f"Upgrade {package}, or go back to an older release of what it calls")
            return f"{guess} release of a package that it calls.", advice
        return None

    def _has_chosen_the_arguments(self) -> bool:
        """Return whether a call was refused for arguments that the program has not passed on."""
        if not (refused := REFUSED_ARGUMENTS.search(self.exception.root.message)):
            return False
        written = rf"\b{refused['keyword']}=.*\n([ ^~]+\n)?TypeError"
        is_written_there = refused["keyword"] and re.search(written, self.evidence.run.output)
        return bool(is_written_there) or is_in_an_import(self.evidence)

    def _earlier_failure(self) -> tuple[str, Advice] | None:
        """Return what the output says went wrong first, and that the program then went past."""
        for match in find_matches(self.evidence, self.evidence.run.output):
            if match.row.is_decisive and match.row.cause:
                told = f"It may follow from an earlier message. {match.fill(match.row.cause)}"
                return told, Advice(match.fill(match.fixes[0].summary))
        return None

    def _for_absence(self) -> Advice | None:
        """Advise on a module that is not installed. Its name on an index may be a stranger's."""
        if not (absent := _ABSENT.fullmatch(self.exception.root.message)):
            return None
        return Advice(
            f"Activate the environment that has {absent[1]}, or install the package that provides "
            "it with the Python that runs the program"
        )

    def _where(self) -> str:
        frame = self.exception.root.frame
        if not frame or frame.file.startswith("<"):
            return ""
        place = os.path.basename(frame.file.replace("\\", "/"))
        if frame.line:
            place += f" line {frame.line}"
        return f" in {self.package}, {place}" if self.package else f" in {place}"


def _first_row(raised: Raised) -> str:
    return str(raised).partition("\n")[0][:LONGEST_MESSAGE].rstrip(".")
