"""The rows of packages.toml, through the code that reads them."""

import pytest

from envdoctor.evidence.log.crashes import read_crash
from envdoctor.evidence.log.reading import read_log
from envdoctor.evidence.log.tracebacks import read_tracebacks
from envdoctor.knowledge.known_messages import known_failures
from envdoctor.knowledge.packages import lost_child_messages, runtime_settings, wordings
from envdoctor.mechanisms.ranking import best_guess
from envdoctor.model.change import SetVariable

FRAME = ['  File "a.py", line 1, in <module>', "    f()"]
HEADER = "Traceback (most recent call last):"


@pytest.mark.parametrize("row", lost_child_messages(), ids=lambda row: row.pattern)
def test_a_lost_child_is_seen(row):
    crash = read_crash([row.sample])

    assert crash.child and crash.program == row.program.format("vizdoom")
    assert crash.role.startswith(row.role.removesuffix("{0}"))


@pytest.mark.parametrize("name", wordings("relay"))
def test_a_relay_keeps_the_error_that_it_reports(name):
    rows = [HEADER, *FRAME, "KeyError: 1", HEADER, *FRAME, f"{name}: it failed"]

    assert read_tracebacks(rows).fatal.cause.type == "KeyError"


def test_a_wrapped_traceback_is_the_cause():
    rows = [HEADER, *FRAME, "TypeError: Caught it.", f"Original {HEADER}", *FRAME, "KeyError: 1"]

    assert read_tracebacks(rows).fatal.cause.type == "KeyError"


def test_pygame_names_its_signal():
    crash = read_crash(["Fatal Python error: (pygame parachute) Segmentation Fault"])

    assert crash.signal == "SIGSEGV"


@pytest.mark.parametrize("row", runtime_settings(), ids=lambda row: row.variable)
def test_a_runtimes_message_leads_to_its_setting(row):
    (sample,) = (known.sample for known in known_failures() if known.id == row.message)

    assert SetVariable(row.variable, row.value) in best_guess(read_log([sample])).changes
