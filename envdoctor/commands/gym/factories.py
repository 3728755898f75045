"""The lines that make a Gym environment and check it. Each runs with nothing of ours."""

import ast
import re
from dataclasses import dataclass, replace
from pathlib import Path

from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import locate
from envdoctor.errors import UsageError
from envdoctor.knowledge.catalogue import catalogue
from envdoctor.model.environment import Interpreter
from envdoctor.source.names import is_module_name

FRAMEWORKS = ("torch", "tensorflow", "jax")
LIBRARIES = ("gymnasium", "gym")
MOST_PLUGINS = 20  # each takes a trial
_REQUIRES_GYM = re.compile(r"(?i)gym(nasium)?(?![\w.-])")  # as an extra too

SAME_OBJECT, OBSERVATION, THREADS, CLOSE = "same-object", "observation", "threads", "close"


def _source_of(*modules: str) -> str:
    """Return the statements of these files in `in_target`, without what only the linters need."""
    statements = []
    for module in modules:
        text = (Path(__file__).with_name("in_target") / f"{module}.py").read_text()
        _docstring, *body = ast.parse(text).body
        for node in body:
            if not (isinstance(node, ast.ImportFrom) and str(node.module).startswith("envdoctor.")):
                statements.append(str(ast.get_source_segment(text, node)))
    return "\n".join(statements)


CHECKS = {
    SAME_OBJECT: _source_of("same_object"),
    OBSERVATION: _source_of("stepping", "observation"),
    THREADS: _source_of("stepping", "threads"),
    CLOSE: _source_of("close"),
}
CLOSING_LINES = (3, 4)  # of that check


@dataclass(frozen=True)
class Factory:
    """How to make the environment."""

    modules: tuple[str, ...]  # to import; for an id, the first is gymnasium or gym
    call: str
    id: str | None = None  # unless it is the user's own function, or names its module

    @property
    def imports(self) -> str:
        return f"import {', '.join(self.modules)}"

    @property
    def create(self) -> str:
        return f"{self.imports}; env = {self.call}; env.reset()"

    @property
    def lookup(self) -> tuple[str, str]:
        """Return lines that pass if the id is registered.

        With no version, it stands for the latest.
        """
        # Before gym 0.24 the registry was an object that held the dictionary.
        ids = f"{self.modules[0]}.envs.registry"
        pattern = re.escape(str(self.id)) + r"(-v\d+)?"
        return (
            f"{self.imports}, re; ids = getattr({ids}, 'env_specs', {ids})",
            f"assert any(re.fullmatch({pattern!r}, each) for each in ids)",
        )

    def importing(self, module: str) -> "Factory":
        return replace(self, modules=(*self.modules, module))

    def check(self, name: str) -> tuple[str, str]:
        return f"{self.imports}; make = lambda: {self.call}", CHECKS[name]


def find_factory(spec: str, python: Interpreter) -> Factory:
    spec = spec.strip()
    module, colon, factory = spec.rpartition(":")
    if colon and is_module_name(module) and is_module_name(factory):
        return Factory((module,), f"{module}.{factory}()")
    if not re.fullmatch(r"[\w./-]+", factory) or (colon and not is_module_name(module)):
        raise UsageError(f"{spec!r} is neither an environment id nor MODULE:FACTORY")
    places = locate(python, LIBRARIES)
    if not (library := next((name for name in LIBRARIES if places[name]), None)):
        raise UsageError(f"neither gymnasium nor gym is installed in {python.path}")
    return Factory((library,), f'{library}.make("{spec}")', None if colon else spec)


def plugins(id: str, installed: Installed) -> list[str]:
    """Return the modules that may register an id, likeliest first."""
    known = {prefix: name for entry in catalogue() for prefix, name in entry.registers.items()}
    prefixes = sorted(known, key=lambda prefix: not id.startswith(prefix))
    modules = [known[prefix] for prefix in prefixes if installed.providing(known[prefix])]
    for distribution in installed.distributions.values():
        requires_gym = any(map(_REQUIRES_GYM.match, distribution.requires))
        if requires_gym and distribution.key not in LIBRARIES:
            modules += distribution.packages
    return list(dict.fromkeys(modules))[:MOST_PLUGINS]
