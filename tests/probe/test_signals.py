"""Under `run`, the program gets each signal once, as it would without envdoctor."""

import os
import signal

import pytest

COUNTING = """
import signal, sys, time
count = []
signal.signal(int(sys.argv[1]), lambda *_: count.append(1))
print(flush=True)
for _ in range(3000):
    if count:
        break
    time.sleep(0.01)
time.sleep(0.5)
print(len(count))
"""


@pytest.mark.parametrize(
    ("send", "number"),
    [
        (os.killpg, signal.SIGTERM),
        (os.killpg, signal.SIGINT),
        (os.killpg, signal.SIGUSR1),
        (os.kill, signal.SIGTERM),
        (os.kill, signal.SIGUSR1),
        (os.kill, signal.SIGXCPU),
        (os.kill, signal.SIGRTMIN),
    ],
)
def test_a_signal_arrives_once(site, send, number):
    script = site.write("job.py", COUNTING)

    with site.start("run", "--", site.python, script, f"{number:d}", start_new_session=True) as job:
        job.stdout.readline()
        send(job.pid, number)
        output, _ = job.communicate(timeout=60)

    assert (output, job.returncode) == ("1\n", 0)
