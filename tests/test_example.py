"""Follow the worked example as a reader would, and hold the manual's quotations against it."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT, without_processor_settings

pytestmark = [pytest.mark.wheels, pytest.mark.xdist_group("example")]  # it is followed once
FOLDER = "/tmp/example"  # as the manual names it
NEXT_BLOCK = "=== the next block ==="
LEFT_OUT = "…"


def blocks_in(page, languages):
    return re.findall(rf"(?s)```({languages})\n(.*?)```", (ROOT / page).read_text())


def assert_quoted_from(quotation, output):
    """Each piece between two ellipses comes in the output, after the one before it."""
    rest = output
    for piece in filter(None, map(str.strip, quotation.split(LEFT_OUT))):
        assert piece in rest
        rest = rest.partition(piece)[2]


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """What each block of commands in the example prints, in one shell."""
    root = tmp_path_factory.mktemp("reader")
    folder = str(root / "example")
    commands = [text for _, text in blocks_in("docs/example.md", "sh")]
    script = f"echo '{NEXT_BLOCK}'\n".join(commands).replace(FOLDER, folder)
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script],
        env=os.environ | {"PATH": path, "XDG_STATE_HOME": str(root / "state")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    output = without_processor_settings(done.stdout).replace(folder, FOLDER)
    printed = output.split(f"{NEXT_BLOCK}\n")
    return list(zip(commands, printed, strict=True))


def test_the_worked_example_prints_what_it_shows(outputs):
    remaining = iter(outputs)

    for language, text in blocks_in("docs/example.md", "sh|text"):
        if language == "sh":
            _, output = next(remaining)
        else:
            assert_quoted_from(text, output)


def test_the_readme_and_the_page_on_findings_quote_the_example(outputs):
    everything = "".join(output for _, output in outputs)
    ((_, console),) = blocks_in("README.md", "console")
    findings = [text for _, text in blocks_in("docs/findings.md", "text")]

    assert_quoted_from(re.sub(r"(?m)^\$ .*", LEFT_OUT, console), everything)
    assert_quoted_from(LEFT_OUT.join(findings), everything)
    for command in re.findall(r"(?m)^\$ (.*)", console):
        assert any(command in commands for commands, _ in outputs)
