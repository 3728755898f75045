"""Check that three environments can be played at once, each in its own thread."""

import concurrent.futures

from envdoctor.commands.gym.in_target import make
from envdoctor.commands.gym.in_target.stepping import step


def play(env):
    env.reset()
    for _ in range(100):
        if step(env)[1]:
            env.reset()


with concurrent.futures.ThreadPoolExecutor(3) as pool:
    list(pool.map(play, [make() for _ in range(3)]))
