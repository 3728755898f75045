"""LD_LIBRARY_PATH gives a program that Python starts other libraries than it was built with."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from envdoctor.english import listed
from envdoctor.environment.machine import system_libraries
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files
from envdoctor.mechanisms.shadowed_library import MECHANISM
from envdoctor.mechanisms.shared import changes
from envdoctor.model.hypothesis import NEARLY_CERTAIN, Advice, Description, Hypothesis, Proof, Sign

CHILD_GETS_OTHERS = Sign("a child that failed gets libraries from LD_LIBRARY_PATH", NEARLY_CERTAIN)
MOST_LIBRARIES = 500  # of one program

_OF_A_PROGRAM = re.compile(
    r"(?m)^(?P<program>(?:/usr)?(?:/s?bin/)?[a-z][\w+-]{0,40}): (?:symbol lookup error: )?"
    r"(?P<library>/[^\s:]{1,500}\.so[\d.]*): (?:undefined symbol|version )"
)
_OF_THE_SYSTEM = re.compile(r"(/usr)?/lib(64)?(/\w+-linux-\w+)?")


class _Swap(NamedTuple):
    folder: str  # as LD_LIBRARY_PATH spells it
    winner: str
    displaced: str


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if not evidence.files.installed:
        yield from _in_a_log(evidence)
    program, files = evidence.failed_program, evidence.files
    folders = list(filter(None, evidence.variables.get("LD_LIBRARY_PATH", "").split(":")))
    if not program or not folders or not (swaps := list(_swaps(program, folders, files))):
        return
    swaps.sort(key=lambda swap: files.name(swap.winner) not in evidence.run.output)
    yield Hypothesis(
        MECHANISM,
        _OtherLibraries(evidence, program, swaps),
        (CHILD_GETS_OTHERS,),
        (changes.without_folders(evidence, "LD_LIBRARY_PATH", {swap.folder for swap in swaps}),),
        involved=(os.path.basename(program), "LD_LIBRARY_PATH"),
        libraries=tuple(path for swap in swaps for path in (swap.winner, swap.displaced)),
        needs_proof=not any(files.name(swap.winner) in evidence.said for swap in swaps),
    )


def _in_a_log(evidence: Evidence) -> Iterator[Hypothesis]:
    """Yield a tool of the system that got a foreign library. The loader's error names both."""
    found = _OF_A_PROGRAM.search(evidence.said)
    if not found or not evidence.unresolved or "python" in found["program"]:
        return
    program, library = os.path.basename(found["program"]), found["library"]
    if not _OF_THE_SYSTEM.fullmatch(os.path.dirname(library)):
        unset = Advice(f"Start `{program}` without LD_LIBRARY_PATH", ("unset LD_LIBRARY_PATH",))
        description = Description(
            f"`{program}` is a program of the system, and was given {library}, which does not fit "
            "it. Most often LD_LIBRARY_PATH leads there: a PyInstaller bundle sets that for all "
            "that it starts, and so do many setup scripts.",
            advice=(unset,),
            headline=f"{program} gets the wrong {os.path.basename(library)}",
        )
        involved = (program, "LD_LIBRARY_PATH")
        yield Hypothesis(MECHANISM, description, (CHILD_GETS_OTHERS,), (), involved, (library,))


def _swaps(program: str, folders: list[str], files: Files) -> Iterator[_Swap]:
    """Yield each library of the program that the folders replace, its direct needs first."""
    users = [program]
    seen: set[str] = set()
    for user in users:
        for name in files.needed(user):
            if name in seen or len(seen) == MOST_LIBRARIES:
                continue
            seen.add(name)
            own = [os.path.join(folder, name) for folder in files.search_folders(user)]
            usual = next(filter(os.path.exists, (*own, *system_libraries(glob.escape(name)))), None)
            if not usual:
                continue
            users.append(os.path.realpath(usual))
            folder = next((place for place in folders if os.path.exists(f"{place}/{name}")), None)
            if folder and not files.identical(f"{folder}/{name}", usual):
                yield _Swap(folder, os.path.realpath(f"{folder}/{name}"), users[-1])


@dataclass(frozen=True)
class _OtherLibraries:
    evidence: Evidence
    program: str
    swaps: list[_Swap]

    def describe(self, proof: Proof | None) -> Description:
        program = os.path.basename(self.program)
        names = listed([self.evidence.files.name(swap.winner) for swap in self.swaps])
        return Description(
            f"LD_LIBRARY_PATH holds {self.swaps[0].folder}, and every program that Python starts "
            f"inherits it. So `{program}` gets {names} from there, in place of what it would load "
            f"by itself from {os.path.dirname(self.swaps[0].displaced)}.",
            headline=f"{program} gets the wrong libraries through LD_LIBRARY_PATH",
        )
