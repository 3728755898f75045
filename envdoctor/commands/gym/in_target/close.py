"""Check that an environment can be closed, and closed again."""

from envdoctor.commands.gym.in_target import make

env = make()
env.reset()
env.close()
env.close()
