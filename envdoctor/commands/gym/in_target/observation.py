"""Check that observations fit observation_space.

A value passes if the space itself accepts it. A Box's bounds are left aside, as many real
environments overstep them, and so its rules for types are repeated here.
"""

import time

import numpy

from envdoctor.commands.gym.in_target import make
from envdoctor.commands.gym.in_target.stepping import has_member_spaces, step


def fits(space, value):
    seen, kinds = numpy.asarray(value), [kind.__name__ for kind in type(space).__mro__]
    if numpy.dtype(space.dtype).kind == "f" and seen.dtype.kind in "biu":
        return False
    if hasattr(space, "contains") and "Box" not in kinds:
        return space.contains(value)
    is_cast = not isinstance(value, numpy.ndarray) and seen.dtype.kind in "biuf"
    is_whole = "Box" not in kinds and seen.dtype.kind in "biu"
    has_type = is_cast or is_whole or numpy.can_cast(seen.dtype, space.dtype)
    return has_type and seen.shape == tuple(space.shape)


def check(space, value, where):
    parts = getattr(space, "spaces", ())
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
            % (where, seen.dtype, seen.shape, type(space).__name__, space.dtype, space.shape)
        )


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
