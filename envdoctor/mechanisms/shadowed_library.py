"""Two files have one name, and the loader uses whichever it met first."""

import os
from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import (
    CERTAIN,
    FAINT,
    LIKELY,
    Hypothesis,
    Lead,
    LoadFirst,
    SetVariable,
)
from envdoctor.elf.names import brief, stem
from envdoctor.evidence.files import is_glibc
from envdoctor.evidence.messages import Unresolved
from envdoctor.evidence.shadows import Shadow, missing_from, needs, served


def suspect(case: Case) -> Iterator[Hypothesis]:
    for shadow in case.shadows:
        yield _describe(case, shadow)
    if case.unresolved and case.files.installed and case.alone:
        yield from (_describe(case, shadow) for shadow in _passed_over(case, case.unresolved))
    elif case.unresolved and not case.files.installed:
        yield from _from_message(case, case.unresolved)


def _describe(case: Case, shadow: Shadow) -> Hypothesis:
    files = case.files
    winner, displaced = files.describe(shadow.winner), files.describe(shadow.displaced)
    missing = missing_from(files, shadow)
    said = [pair for pair in missing if case.unresolved and pair[1] == str(case.unresolved)]
    said.sort(
        key=lambda pair: not case.unresolved or pair[0] != os.path.realpath(case.unresolved.user)
    )
    stack = {frame.file for frame in case.frames}
    user, symbol = (said or missing or [(max(shadow.users, key=stack.__contains__), "")])[0]
    theirs, ours = (needs(files, path) for path in (shadow.winner, shadow.displaced))
    # Each wheel's copy of one build, patched to call that wheel's own copy of another library.
    crossed = [
        (a, b) for a in sorted(theirs - ours) for b in sorted(ours - theirs) if stem(a) == stem(b)
    ]
    if symbol:
        score = CERTAIN if said else LIKELY + 1
        why = f"That copy lacks `{brief(symbol)}`, which {files.describe(user)} needs."
    elif crossed:
        score = LIKELY + 2
        why = (
            f"That copy is linked to {crossed[0][0]} and the expected one to {crossed[0][1]}, so "
            f"the work is split between two instances of {stem(crossed[0][0])} that share no state."
        )
    elif theirs != ours:
        score = LIKELY - 1
        why = f"The two are different builds: only one is linked to {min(theirs ^ ours)}."
    else:
        score, why = FAINT + 1, "The two files are different builds."
    score += 2 * bool(stack & {*case.dependencies(shadow.winner), *shadow.users})
    load = case.load_of(shadow.winner)
    rule = f" (found by {load.rule})" if load else ""
    cause = (
        f"{case.loader_of(shadow.winner)} loads {winner}{rule}. The loader keeps one library "
        f"for each name, so {files.describe(user)} gets that file in place of {displaced}. {why}"
    )
    leads: list[Lead] = [LoadFirst(shadow.displaced)]
    if crossed and (twin := case.twins.get(case.trial.lines[shadow.line])):
        # With the system's instance in the global scope, the winner's calls go there too. To do
        # that with a wheel's private instance would mix two packages' versions of it.
        expected = [path for path in twin.libraries if files.name(path) == crossed[0][1]]
        leads += [LoadFirst(path, globally=True) for path in expected if not files.party(path)]
    if load and load.rule == "LD_LIBRARY_PATH":
        folders = case.environment.get("LD_LIBRARY_PATH", "").split(":")
        found_in = os.path.realpath(load.searched[-1])
        kept = [folder for folder in folders if os.path.realpath(folder) != found_in]
        leads.insert(0, SetVariable("LD_LIBRARY_PATH", ":".join(kept)))
    bundled = [path for path in (shadow.winner, shadow.displaced) if files.party(path)]
    fix = f"Give the bundled {shadow.name} a name that no other package uses, as auditwheel does."
    blame = files.party(bundled[0]) if bundled else None
    if not files.party(shadow.winner) and load:
        blame = files.party(load.requester)
        fix = (
            f"Have {files.short(load.requester)} look for {shadow.name} in its environment before "
            "the system's folders."
        )
    if crossed:
        fix = (
            f"Make the hash in the name of {shadow.name} cover the libraries that it is linked to."
        )
    is_risk = bool(symbol or theirs != ours)
    return Hypothesis(
        "shadowed-library",
        score,
        cause,
        parties=(blame or files.who(shadow.winner), files.who(user)),
        libraries=(shadow.winner, shadow.displaced, user, *([load.requester] if load else [])),
        symbols=tuple(name for _, name in [*said, *missing][:20]),
        chain=(
            case.branch(shadow.winner, f"takes the name {shadow.name}"),
            case.branch(user, f"gets that file, not {displaced}", line=shadow.line)
            + ((f"{brief(symbol)} is missing",) if symbol else ()),
        ),
        leads=tuple(leads),
        blame=blame,
        lasting_fix=fix,
        risk=cause if is_risk else None,
        difference=(shadow.displaced, shadow.winner),
        harmless=not is_risk,
    )


def _passed_over(case: Case, error: Unresolved) -> Iterator[Shadow]:
    """With no passing run to compare, look for a file of the same name that would have done."""
    files, user = case.files, os.path.realpath(error.user)
    if not (library := files.library(user)) or not files.installed:
        return
    here = served(case.trial, files)
    origin = os.path.dirname(error.user)
    folders = [
        folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
        for folder in (*library.runpath, *library.rpath)
    ]
    for name in library.needed:
        options = [os.path.join(folder, name) for folder in folders]
        for path in map(os.path.realpath, [*options, *files.installed.files_named(name)]):
            if name in here and path != here[name] and not is_glibc(name):
                shadow = Shadow(name, here[name], path, (user,), case.trial.at)
                if any(symbol == str(error) for _, symbol in missing_from(files, shadow)):
                    yield shadow
                    break


def _from_message(case: Case, error: Unresolved) -> Iterator[Hypothesis]:
    files = case.files
    if error.provider and not is_glibc(error.provider):
        yield Hypothesis(
            "shadowed-library",
            CERTAIN / 2,
            f"{files.describe(error.user)} needs `{error}`, and the loader gave it "
            f"{files.describe(error.provider)}, which lacks that. Usually an earlier import has "
            "loaded that older file, and so kept out a newer one of the same name. If there is no "
            "newer one on the machine, the package was built for a newer system.",
            parties=(files.who(error.provider), files.who(error.user)),
            libraries=(error.provider, error.user),
            symbols=(str(error),),
        )
