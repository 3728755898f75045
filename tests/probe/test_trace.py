import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoctor.model.trial import Bindings
from envdoctor.probe.script.loader_trace import LOADS_AND_BINDINGS, parse_trace

names = st.text("abcXYZ_019", min_size=1, max_size=8)


@pytest.fixture(scope="module")
def real_trace():
    variables = os.environ | {"LD_DEBUG": LOADS_AND_BINDINGS}
    done = subprocess.run(
        [sys.executable, "-c", "import ctypes"], env=variables, capture_output=True
    )
    rows = done.stderr.splitlines(keepends=True)
    return int(rows[0].split(b":")[0]), [
        row for n, row in enumerate(rows) if b"binding" not in row or n % 50 == 0
    ]


@given(st.lists(st.tuples(st.sampled_from([7, 8]), names, names, names, names | st.just(""))))
def test_every_binding_of_the_own_process_is_read_back(bindings):
    rows = [
        f"{pid:10}:\tbinding file /{a} [0] to /{b} [0]: normal symbol "
        f"`{name}'{version and f' [{version}]'}\n".encode()
        for pid, a, b, name, version in bindings
    ]

    trace = parse_trace(rows, 7, [])

    read = {
        (g.referrer, g.provider, *Bindings.parse(row))
        for g in trace.bindings
        for row in g.rows.splitlines()
    }
    assert read == {(f"/{a}", f"/{b}", n, v) for pid, a, b, n, v in bindings if pid == 7 and a != b}


@given(
    st.lists(st.tuples(st.integers(0), st.integers(0, 200), st.binary(max_size=12)), max_size=30)
)
def test_a_damaged_trace_still_gives_the_rest(real_trace, damage):
    pid, rows = real_trace[0], list(real_trace[1])
    for index, at, junk in damage:
        row = rows[index % len(rows)]
        rows[index % len(rows)] = row[:at] + junk + row[at + len(junk) * 2 :]

    assert parse_trace(rows, pid, [1000, 5000]).loads
