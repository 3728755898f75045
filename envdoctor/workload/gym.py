"""The lines that make a Gym environment and check it. Each runs with nothing of ours."""

import re
from dataclasses import dataclass, replace

from envdoctor.environment.distributions import Installed
from envdoctor.environment.interpreter import locate
from envdoctor.errors import UsageError
from envdoctor.model.environment import Interpreter
from envdoctor.workload.catalogue import catalogue
from envdoctor.workload.steps import is_module_name

FRAMEWORKS = ("torch", "tensorflow", "jax")
LIBRARIES = ("gymnasium", "gym")
MOST_PLUGINS = 20  # each takes a trial
_REQUIRES_GYM = re.compile(r"(?i)gym(nasium)?(?![\w.-])")  # as an extra too

SAME_OBJECT, OBSERVATION, THREADS, CLOSE = "same-object", "observation", "threads", "close"

_DISTINCT = """\
def core(env):
    for _ in range(100):
        inner = getattr(env, "unwrapped", env)
        env = vars(env).get("env", env) if inner is env and hasattr(env, "__dict__") else inner
    return env
made = [core(make()), core(make())]
cores = [core(each) for env in made for each in getattr(env, "envs", [env])]
assert len(set(map(id, cores))) == len(cores), "Two calls of the factory gave the same environment"
"""

# A vector environment takes an action for each of its members, and resets them by itself. Its
# spaces describe the whole batch in gymnasium, and one member in Stable-Baselines3.
_STEP = """\
import numpy
def has_member_spaces(env):
    return hasattr(type(env), "env_method")
def step(env):
    action = env.action_space.sample()
    if has_member_spaces(env):
        action = numpy.array([action] * env.num_envs)
    result = env.step(action)
    return result[0], any(numpy.any(flag) for flag in result[2:-1])
"""

# A value passes if the space itself accepts it. A Box's bounds are left aside, as many real
# environments overstep them, and so its rules for types are repeated here.
_OBSERVATIONS = """\
import time
def fits(space, value):
    seen, kinds = numpy.asarray(value), [each.__name__ for each in type(space).__mro__]
    if numpy.dtype(space.dtype).kind == "f" and seen.dtype.kind in "biu":
        return False
    if hasattr(space, "contains") and "Box" not in kinds:
        return space.contains(value)
    is_cast = not isinstance(value, numpy.ndarray) and seen.dtype.kind in "biuf"
    is_whole = "Box" not in kinds and seen.dtype.kind in "biu"
    has_type = is_cast or is_whole or numpy.can_cast(seen.dtype, space.dtype)
    return has_type and seen.shape == tuple(space.shape)
def check(space, value, where):
    parts = getattr(space, "spaces", None)
    if type(space).__name__ in ("Dict", "Tuple"):
        for key in parts if hasattr(parts, "keys") else range(len(parts)):
            present = value if hasattr(parts, "keys") else range(len(value))
            assert key in present, "%s lacks [%r], which observation_space declares" % (where, key)
            check(parts[key], value[key], "%s[%r]" % (where, key))
    elif getattr(space, "shape", None) is not None and getattr(space, "dtype", None) is not None:
        value = value[0] if has_member_spaces(env) else value
        seen = numpy.asarray(value)
        assert fits(space, value), (
            "%s is %s with shape %s, which does not fit observation_space's %s of %s with shape %s"
            % (where, seen.dtype, seen.shape, type(space).__name__, space.dtype, space.shape))
env = make()
first = env.reset()
has_info = isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)
check(env.observation_space, first[0] if has_info else first, "The observation from reset()")
deadline = time.time() + 5
for _ in range(2000):
    observation, has_ended = step(env)
    check(env.observation_space, observation, "The observation from step()")
    if has_ended or time.time() > deadline:
        break
"""

_THREADS = """\
import concurrent.futures
def play(env):
    env.reset()
    for _ in range(100):
        if step(env)[1]:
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

CHECKS = {
    SAME_OBJECT: _DISTINCT,
    OBSERVATION: _STEP + _OBSERVATIONS,
    THREADS: _STEP + _THREADS,
    CLOSE: _CLOSE,
}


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
        """Lines that pass if the id is registered. With no version, it stands for the latest."""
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
        return f"{self.imports}; make = lambda: {self.call}", CHECKS[name].strip()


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
    """The modules that may register an id, likeliest first."""
    known = {prefix: name for entry in catalogue() for prefix, name in entry.registers.items()}
    modules = [known[prefix] for prefix in sorted(known, key=lambda each: not id.startswith(each))]
    modules = [name for name in modules if installed.providing(name)]
    for each in installed.distributions.values():
        if each.key not in LIBRARIES and any(map(_REQUIRES_GYM.match, each.requires)):
            modules += each.packages
    return list(dict.fromkeys(modules))[:MOST_PLUGINS]
