"""The manual against the product. The worked example, which downloads, is in test_example.py."""

import contextlib
import io
import re
import shutil

import pytest
from click.testing import CliRunner

from envdoctor.cli import cli
from envdoctor.mechanisms.ranking import MECHANISMS
from tests.support import ROOT

PAGES = {path: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
OPTION = r"(?<![\w*-])--?[a-z][a-z-]*"


def options_in_help(command):
    text = CliRunner().invoke(cli, [command, "--help"]).output.partition("\nOptions:\n")[2]
    names = re.findall(r"(?m)^  ((?:-\w, )?--\S+)", text)
    return set(re.findall(OPTION, " ".join(names))) - {"-h", "--help"}


def options_in_tables(command):
    found = set()
    for header, rows in re.findall(
        r"(?m)^\| Option of (.*)\n((?:\|.*\n)+)", "".join(PAGES.values())
    ):
        if f"`{command}`" in header or header.startswith("every command"):
            for row in rows.splitlines():
                found.update(re.findall(OPTION, row.split(" | ")[0]))
    return found


def anchors_in(text):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", text))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("command", cli.commands)
def test_the_tables_of_options_agree_with_help(command):
    assert options_in_tables(command) == options_in_help(command)


@pytest.mark.parametrize("command", cli.commands)
def test_every_example_uses_real_options(command):
    examples = re.findall(rf"envdoctor {command}\b([^`|\n]*)", "".join(PAGES.values()))

    used = {name for each in examples for name in re.findall(OPTION, each.partition(" -- ")[0])}

    assert examples and used <= options_in_help(command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target in re.findall(r"\]\((?!https:)([^)\s]+)\)", PAGES[page]):
        file, _, anchor = target.partition("#")
        path = (page.parent / file).resolve() if file else page

        assert path.exists(), target
        assert not anchor or anchor in anchors_in(path.read_text()), target


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\((docs/\w+\.md)", PAGES[ROOT / "README.md"]))

    assert listed == {str(page.relative_to(ROOT)) for page in PAGES} - {"README.md"}


def test_every_mechanism_starts_with_its_error():
    sections = re.findall(r"(?m)^## (\S+)\n\n```text\n", PAGES[ROOT / "docs/mechanisms.md"])

    assert set(sections) == {*MECHANISMS, "teardown", "env-contract"}


def test_the_example_of_the_stable_interface_reads_a_released_report(tmp_path):
    (source,) = re.findall(r"(?s)```python\n(.*?)```", PAGES[ROOT / "docs/interface.md"])
    shutil.copy(ROOT / "tests/report/version-1.json", tmp_path / "report.json")

    with contextlib.chdir(tmp_path), contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(source, {})

    assert re.match(r"[a-z-]+:\S+ \['\w", printed.getvalue())
