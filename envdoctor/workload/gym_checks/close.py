"""Check that an environment can be closed, and closed again."""

from envdoctor.workload.gym_checks import make

env = make()
env.reset()
env.close()
env.close()
