"""Check that each call of the factory makes a new environment."""

from envdoctor.commands.gym.in_target import make


def core(env):
    for _ in range(100):
        inner = getattr(env, "unwrapped", env)
        env = vars(env).get("env", env) if inner is env and hasattr(env, "__dict__") else inner
    return env


made = [core(make()), core(make())]
cores = [core(member) for env in made for member in getattr(env, "envs", [env])]
assert len(set(map(id, cores))) == len(cores), "Two calls of the factory gave the same environment"
