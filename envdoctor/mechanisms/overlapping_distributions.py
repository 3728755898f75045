"""Two distributions install different files at the same paths, so the package is a mixture."""

import itertools
from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import FAINT, STRONG, Advice, Hypothesis


def suspect(case: Case) -> Iterator[Hypothesis]:
    if not (installed := case.files.installed):
        return
    raised = list(case.trial.exception.chain()) if case.trial.exception else []
    imported = {name.partition(".")[0] for step in case.trial.effects for name in step.modules}
    places = [frame.file for frame in case.frames] + [f.file for r in raised for f in r.frames[:3]]
    places += [path for r in raised if (path := r.path)]
    for top in sorted(imported | {part for place in places for part in place.split("/")}):
        for first, second in itertools.combinations(installed.providing(top), 2):
            shared = [
                file
                for file in sorted(first.files.keys() & second.files.keys())
                if first.root == second.root
                and file.partition("/")[0].partition(".")[0] == top
                and (first.files[file] != second.files[file] or not first.files[file])
                and file.endswith((".py", ".so"))
            ]
            # Old-style namespace packages all ship the same stub, each a little different.
            if all(file.endswith("/__init__.py") for file in shared):
                continue
            native = [first.path(file) for file in shared if file.endswith(".so")]
            is_involved = any(f"/{top}/" in place for place in places) or any(
                f"'{top}" in link.message for link in raised
            )
            names = f"{first.name} {first.version} and {second.name} {second.version}"
            cause = (
                f"{names} both install the package `{top}`, with different contents in "
                f"{len(shared)} file{'s' * (len(shared) > 1)} such as {shared[0]}. Whichever was "
                "installed last overwrote those, so the package is a mixture of the two."
            )
            advice = f"Uninstall both {first.name} and {second.name}, then install only one of them"
            yield Hypothesis(
                "overlapping-distributions",
                STRONG + 1 if is_involved and case.alone else FAINT + 3 * is_involved,
                cause,
                parties=(first.name, second.name),
                libraries=tuple(native[:4]),
                leads=(Advice(advice),),
                lasting_fix="Depend on one of the two only, or install them under different names.",
                risk=cause if native else None,
                harmless=not native,
            )
