"""A library is nowhere that the loader looks, or its user never declared that it needs it."""

import os
from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import (
    CERTAIN,
    LIKELY,
    Advice,
    Hypothesis,
    Lead,
    LoadFirst,
)
from envdoctor.evidence import messages
from envdoctor.model.trial import Load

_FOLDERS_SHOWN = 4


def suspect(case: Case) -> Iterator[Hypothesis]:
    if case.trial.passed:
        return
    misses = [load for load in case.loads if not load.path and load.line == case.trial.at]
    raised = case.trial.exception
    # Healthy packages print such errors too, for the optional libraries that they do without.
    said = "\n".join(map(str, raised.chain())) if raised else case.text
    if name := messages.missing_file(said):
        load = next((load for load in misses if load.name == name), None)
        if raised or (case.trial.outcome == "exit" and case.alone):
            yield _not_found(case, name, load, CERTAIN if case.alone else LIKELY)
        elif load and not load.dlopened:
            yield _not_found(case, name, load, LIKELY)
    elif case.alone and (not raised or raised.type in ("ImportError", "OSError")):
        # A plugin's missing dependency, which the package reworded or died of.
        needed = [load for load in misses if not load.dlopened]
        yield from (_not_found(case, load.name, load, LIKELY + 0.5) for load in needed[-1:])
    yield from _undeclared(case)


def _not_found(case: Case, name: str, load: Load | None, score: float) -> Hypothesis:
    files = case.files
    user = load.requester if load and not files.is_python(load.requester) else None
    asker = files.describe(user) if user else case.quote(case.trial.at)
    cause = f"{asker} needs the library {name}, and the loader cannot find it."
    if load and (folders := _folders(load)):
        more = " and others" * (len(folders) > _FOLDERS_SHOWN)
        cause += f" It looked in {', '.join(folders[:_FOLDERS_SHOWN])}{more}."
    else:
        cause += " It is not installed, or is in a folder where the loader does not look."
    copies = files.installed.files_named(name) if files.installed else []
    copies += [p for helper in case.helpers for p in helper.libraries if files.name(p) == name]
    leads: list[Lead] = [LoadFirst(os.path.realpath(path)) for path in copies[:1]]
    if copies:
        cause += f" There is a copy in {os.path.dirname(copies[0])}."
    else:
        leads.append(
            Advice(
                f"Install the system package that provides {name} (`apt-file search {name}` or "
                f"`dnf provides '*/{name}'` names it)"
            )
        )
    return Hypothesis(
        "missing-library",
        score,
        cause,
        parties=(files.who(name), *([files.who(user)] if user else [])),
        libraries=tuple(filter(None, [user, *copies[:1]])),
        chain=(case.branch(user, f"needs {name}, which is not found"),) if user else (),
        leads=tuple(leads),
        blame=files.party(user or "") if copies else None,
        lasting_fix=f"Bundle {name}, or add its folder to the RUNPATH." if copies else None,
    )


def _folders(load: Load) -> list[str]:
    """Without the variants for CPU features that the loader tries under each."""
    folders = list(dict.fromkeys(map(os.path.normpath, load.searched)))
    variants = ("glibc-hwcaps", "tls", "haswell", "x86_64", "avx512_1", "aarch64", "atomics")
    return [folder for folder in folders if not set(folder.split("/")[-2:]) & set(variants)]


def _undeclared(case: Case) -> Iterator[Hypothesis]:
    files, error = case.files, case.unresolved
    if not error:
        return
    for helper in case.helpers:
        for path in helper.libraries:
            if error.symbol in files.symbols(path).defined:
                user = os.path.realpath(error.user)
                yield Hypothesis(
                    "missing-library",
                    CERTAIN - 1,
                    f"{files.describe(user)} uses `{error}` but is not linked to "
                    f"{files.describe(path)}, which defines it. So it works only after something "
                    "else has loaded that library for all to see.",
                    parties=(files.who(user), files.who(path)),
                    libraries=(user, path),
                    symbols=(str(error),),
                    chain=(case.branch(user, f"needs {error}, from no library that it names"),),
                    leads=(LoadFirst(path, globally=True),),
                    blame=files.party(user),
                    lasting_fix=f"Link {files.name(user)} to {files.name(path)}.",
                )
                return
