"""The lines that make a Gym environment and check it. Each runs with nothing of ours."""

import re
from dataclasses import dataclass

from envdoctor.environment.interpreter import locate
from envdoctor.errors import UsageError
from envdoctor.model.environment import Interpreter
from envdoctor.workload.catalogue import catalogue
from envdoctor.workload.steps import is_module_name

FRAMEWORKS = ("torch", "tensorflow", "jax")

SAME_OBJECT, OBSERVATION, THREADS, CLOSE = "same-object", "observation", "threads", "close"

_DISTINCT = """\
def core(env):
    for _ in range(100):
        inner = getattr(env, "unwrapped", env)
        env = vars(env).get("env", env) if inner is env and hasattr(env, "__dict__") else inner
    return env
assert core(make()) is not core(make()), "Two calls of the factory gave the same environment"
"""

_OBSERVATIONS = """\
import numpy, time
def check(space, value, where):
    parts = getattr(space, "spaces", None)
    if type(space).__name__ in ("Dict", "Tuple"):
        for key in parts if hasattr(parts, "keys") else range(len(parts)):
            present = value if hasattr(parts, "keys") else range(len(value))
            assert key in present, "%s lacks [%r], which observation_space declares" % (where, key)
            check(parts[key], value[key], "%s[%r]" % (where, key))
    elif getattr(space, "shape", None) is not None and getattr(space, "dtype", None) is not None:
        seen = numpy.asarray(value)
        is_whole = type(space).__name__ == "Discrete" and seen.dtype.kind in "iu"
        assert seen.shape == tuple(space.shape) and (is_whole or seen.dtype == space.dtype), (
            "%s is %s with shape %s, but observation_space declares %s with shape %s"
            % (where, seen.dtype, seen.shape, space.dtype, space.shape))
env = make()
first = env.reset()
has_info = isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)
check(env.observation_space, first[0] if has_info else first, "The observation from reset()")
deadline = time.time() + 5
for _ in range(2000):
    result = env.step(env.action_space.sample())
    check(env.observation_space, result[0], "The observation from step()")
    if any(result[2:-1]) or time.time() > deadline:
        break
"""

_THREADS = """\
import concurrent.futures
def play(env):
    env.reset()
    for _ in range(100):
        if any(env.step(env.action_space.sample())[2:-1]):
            env.reset()
with concurrent.futures.ThreadPoolExecutor(3) as pool:
    list(pool.map(play, [make() for _ in range(3)]))
"""

_CLOSE = """\
env = make()
env.reset()
env.close()
env.close()
"""
CLOSING_LINES = (3, 4)  # of that check

CHECKS = {SAME_OBJECT: _DISTINCT, OBSERVATION: _OBSERVATIONS, THREADS: _THREADS, CLOSE: _CLOSE}


@dataclass(frozen=True)
class Factory:
    """How to make the environment."""

    imports: str
    call: str

    @property
    def create(self) -> str:
        return f"{self.imports}; env = {self.call}; env.reset()"

    def check(self, name: str) -> tuple[str, str]:
        return f"{self.imports}; make = lambda: {self.call}", CHECKS[name].strip()


def find_factory(spec: str, python: Interpreter) -> Factory:
    module, colon, factory = spec.strip().rpartition(":")
    if colon and is_module_name(module) and is_module_name(factory):
        return Factory(f"import {module}", f"{module}.{factory}()")
    if not re.fullmatch(r"[\w./-]+", factory) or (colon and not is_module_name(module)):
        raise UsageError(f"{spec!r} is neither an environment id nor MODULE:FACTORY")
    registers = [
        m for e in catalogue() for prefix, m in e.registers.items() if factory.startswith(prefix)
    ]
    places = locate(python, ["gymnasium", "gym", *registers])
    if not (library := next((name for name in ("gymnasium", "gym") if places[name]), None)):
        raise UsageError(f"neither gymnasium nor gym is installed in {python.path}")
    imports = ", ".join([library, *(name for name in registers if places[name])])
    return Factory(f"import {imports}", f'{library}.make("{spec.strip()}")')
