"""The steps of a script or notebook, inferred from its source."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envdoctor.english import listed
from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import locate
from envdoctor.environment.secrets import is_secret
from envdoctor.environment.variables import is_set_in_time, is_shown
from envdoctor.errors import UsageError
from envdoctor.source.actions import Import, Setting, Statement, When
from envdoctor.source.follow import Followed, Reached, describe_place, follow_script
from envdoctor.source.program_order import Load, OwnOrder, Variable, own_order
from envdoctor.steps.arguments import is_skipped, not_installed

# A step is printed, so its value must be too short for a key, or else a path.
_PLAIN_VALUE = re.compile(r"[\w.,+-]{0,15}|[.~]{0,2}/[\w./-]*")


@dataclass(frozen=True)
class ImportSite:
    file: str
    cell: int  # 0 outside a notebook
    line: int
    module: str
    is_certain: bool  # that it runs, and runs at this place in the order
    arms: frozenset[tuple[Statement, int]]

    def excludes(self, other: "ImportSite") -> bool:
        """Return whether the two are in different arms of one `if` or `try`."""
        theirs = dict(other.arms)
        return any(theirs.get(outer, arm) != arm for outer, arm in self.arms)


@dataclass(frozen=True)
class ScriptSteps:
    name: str
    order: OwnOrder
    caught: frozenset[str]  # steps that the script may do without
    sites: Mapping[str, ImportSite]  # by step
    files: tuple[Path, ...]
    notices: tuple[str, ...]
    is_whole: bool  # nothing that bears on the order was left out or guessed
    has_unread_lines: bool


def read_script(file: Path, installed: Installed, skip: Sequence[str]) -> ScriptSteps:
    followed = follow_script(file, installed.python)
    imports = [reached.action for reached in followed.reached if isinstance(reached.action, Import)]
    names = {name for action in imports for name in (action.package, *_inner_names(action))}
    places = locate(installed.python, names)
    needed = {action.package for action in imports if action.when == When.ALWAYS}
    absent = list(
        dict.fromkeys(action.package for action in imports if places[action.package] is None)
    )
    for package in absent:
        may_be_absent = followed.changes_sys_path or is_skipped(
            f"import {package}", skip, installed
        )
        if package in needed and not may_be_absent:
            raise UsageError(f"{file}: {not_installed(package, installed)}")
    in_order = _without_superseded_imports(followed.reached)
    actions, sites = _actions_and_sites(in_order, places, skip, installed)
    caught = (step for step, site in sites.items() if site.module.partition(".")[0] not in needed)
    is_order_certain = (
        len(in_order) == len(followed.reached)
        and all(site.is_certain for site in sites.values())
        and not followed.has_unplaced_imports
    )
    unread = [*followed.unread, *_unread_settings(followed.reached)]
    return ScriptSteps(
        name=str(file),
        order=own_order(actions),
        caught=frozenset(caught),
        sites=sites,
        files=followed.files,
        notices=tuple(_notices(followed, unread, absent)),
        is_whole=is_order_certain and not unread,
        has_unread_lines=bool(unread),
    )


def _actions_and_sites(
    in_order: Sequence[Reached],
    places: Mapping[str, str | None],
    skip: Sequence[str],
    installed: Installed,
) -> tuple[list[Load | Variable], dict[str, ImportSite]]:
    """Return the settings and each module's first import, and where those imports are."""
    actions: list[Load | Variable] = []
    sites: dict[str, ImportSite] = {}
    for reached in in_order:
        action = reached.action
        if isinstance(action, Setting):
            actions += _variables(action, actions)
            continue
        for module, code in _lines(action, places):
            is_new = all(site.module != module for site in sites.values())
            if is_new and not is_skipped(code, skip, installed):
                load = Load(code, reached.dlopen_flags)
                actions.append(load)
                sites[load.line] = ImportSite(
                    file=str(reached.file),
                    cell=action.statement.cell,
                    line=action.statement.line,
                    module=module,
                    is_certain=action.when.is_certain,
                    arms=action.statement.arms,
                )
    return actions, sites


def _without_superseded_imports(reached: Sequence[Reached]) -> list[Reached]:
    """Drop each import in a branch that a later, certain one repeats, so that one is placed."""
    certain: set[str | None] = set()
    kept = []
    for found in reversed(reached):
        action = found.action
        if isinstance(action, Import) and action.when.is_certain:
            certain.add(action.module)
        elif isinstance(action, Import) and action.module in certain:
            continue
        kept.append(found)
    return kept[::-1]


def _inner_names(action: Import) -> list[str]:
    return [f"{action.module}.{name}" for name in action.names]


def _lines(action: Import, places: Mapping[str, str | None]) -> list[tuple[str, str]]:
    """Return each module, with the line that imports it."""
    if not action.module or places[action.package] is None:
        return []
    if modules := [name for name in _inner_names(action) if places[name] is not None]:
        return [(name, f"import {name}") for name in modules]
    if action.names:  # kept as written, since a lazy package loads only when a name is used
        return [(action.module, f"from {action.module} import {', '.join(action.names)}")]
    return [(action.module, f"import {action.module}")]


def _variables(setting: Setting, earlier: Sequence[Load | Variable]) -> list[Variable]:
    if not setting.name or not _is_certain(setting) or "=" in setting.name:
        return []
    present = {*os.environ, *(action.name for action in earlier if isinstance(action, Variable))}
    if setting.is_default and setting.name in present:
        return []
    is_plain = not is_secret(setting.name) and bool(_PLAIN_VALUE.fullmatch(setting.value or ""))
    return [Variable(setting.name, setting.value, is_a_step=is_plain or is_shown(setting.name))]


def _is_certain(setting: Setting) -> bool:
    has_value = setting.value is not None or setting.is_removal
    return bool(setting.name) and has_value and When.CONDITIONAL not in setting.when


def _unread_settings(reached: Sequence[Reached]) -> Iterator[str]:
    for found in reached:
        setting = found.action
        if isinstance(setting, Setting) and not _is_certain(setting):
            name = setting.name or "a variable"
            if is_set_in_time(name):
                place = describe_place(setting, found.file)
                yield f"the setting of {name} at {place} cannot be worked out"


def _notices(followed: Followed, unread: Sequence[str], absent: Sequence[str]) -> Iterator[str]:
    if followed.has_unplaced_imports:
        yield "Imports inside functions were put last; `envdoctor run` sees their real order."
    if unread:
        yield f"Left out: {listed(unread)}."
    if absent:
        yield f"Left out, as not installed: {', '.join(absent)}."
