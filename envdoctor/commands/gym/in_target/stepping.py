"""Take a random step, in a single environment or in a vector of them.

A vector environment takes an action for each of its members, and resets them by itself. Its
spaces describe the whole batch in gymnasium, and one member in Stable-Baselines3.
"""

import numpy


def has_member_spaces(env):
    return hasattr(type(env), "env_method")


def step(env):
    action = env.action_space.sample()
    if has_member_spaces(env):
        action = numpy.array([action] * env.num_envs)
    result = env.step(action)
    return result[0], any(numpy.any(flag) for flag in result[2:-1])
