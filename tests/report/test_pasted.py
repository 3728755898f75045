"""A report comes back from a bug tracker as it went in."""

import json
import random
import textwrap

import msgspec
import pytest
from msgspec.structs import replace

from envdoctor.commands.explain.command import explain
from envdoctor.commands.explain.inputs import Log
from envdoctor.config import Config
from envdoctor.errors import UsageError
from envdoctor.report.record import from_json
from envdoctor.report.redact import Identity
from envdoctor.report.render import markdown, text
from tests.mechanisms.test_fixtures import REPORTS
from tests.report.test_record import SAVED

REPORT = from_json(json.loads(SAVED.read_text()))
FORMATS = {
    "markdown": markdown.render(REPORT, identity=Identity("", "", "")),
    "text": text.render(REPORT),
    "narrow": text.render(REPORT, width=50),
    "coloured": text.render(REPORT, colour=True),
    "verbose": text.render(REPORT, verbose=True),
}
PASTINGS = {
    "plain": lambda page: page,
    "crlf": lambda page: f"It crashes for me too.\n\n{page}\nAny idea?".replace("\n", "\r\n"),
    "fenced": lambda page: f"Traceback (most recent call last):\n`````\n{page}`````\nThanks",
    "quoted": lambda page: "Ann wrote:\n" + textwrap.indent(page, "> ", lambda _: True),
    "logged": lambda page: textwrap.indent(page, "2025-01-02T03:04:05.6789012Z ", lambda _: True),
}


def read(page):
    return explain([Log("-", page)], Config())


def essence(report):
    findings = [
        (
            (f.id, f.severity, f.mechanism, f.confidence, f.title, f.cause, f.steps, f.reproducer),
            [(r.summary, r.verified, r.shell, r.python, r.cost) for r in f.remedies],
        )
        for f in report.findings
        if f.severity != "note"
    ]
    return report.verdict, report.summary, findings


@pytest.mark.parametrize("pasting", PASTINGS)
@pytest.mark.parametrize("name", FORMATS)
def test_a_report_is_read_back_however_it_was_pasted(name, pasting):
    assert essence(read(PASTINGS[pasting](FORMATS[name]))) == essence(REPORT)


def test_markdown_keeps_the_evidence_and_the_environment():
    back = read(FORMATS["markdown"])

    (finding, original), where = (back.findings[0], REPORT.findings[0]), REPORT.environment
    assert finding.symbols == original.symbols[:10]
    assert [each.distribution for each in finding.libraries] == [
        each.distribution for each in original.libraries
    ]
    assert (back.environment.libc, back.environment.packages) == (where.libc, where.packages)


@pytest.mark.parametrize("file", sorted(REPORTS.glob("*.txt")), ids=lambda file: file.stem)
def test_every_mechanisms_text_report_gives_its_ids(file):
    rows = file.read_text().splitlines()

    back = read(file.read_text())

    assert [each.id for each in back.findings] == [r[5:] for r in rows if r.startswith("  id ")]
    assert all(each.cause for each in back.findings)


def test_nothing_in_it_is_run(site):
    site.clash()
    page = site.envdoctor("scan", "--python", site.python, "--format=markdown").stdout
    site.write("issue.md", page.replace("import alpha; import beta", 'open("ran", "w")'))

    done = site.envdoctor("explain", "issue.md")

    assert (done.returncode, (site.work / "ran").exists()) == (1, False)
    assert "symbol-interposition:alpha+beta" in done.stdout


@pytest.mark.parametrize("name", ["markdown", "text"])
def test_one_that_is_cut_off_says_so(name):
    with pytest.raises(UsageError, match="cut off"):
        read(FORMATS[name].partition("Fix")[0])


@pytest.mark.parametrize("name", ["markdown", "verbose"])
def test_a_mangled_one_gives_a_report_or_a_message(name):
    chooser, rows, verdicts = random.Random(0), FORMATS[name].splitlines(), set()
    for _ in range(150):
        kept = [row[: chooser.choice([9, 999, 999, 999])] for row in rows if chooser.random() < 0.9]
        try:
            verdicts.add(read("\n".join(kept)).verdict)
        except UsageError:
            verdicts.add("refused")

    assert {"conflict", "refused"} <= verdicts


CRASH = "$ pytest\nFatal Python error: Segmentation fault\n"
WARNINGS = tuple(replace(finding, severity="warning") for finding in REPORT.findings)
PASSING = replace(REPORT, verdict="clean", summary="no order fails.", findings=WARNINGS)
PASSING_PAGES = {
    "markdown": markdown.render(PASSING, identity=Identity("", "", "")),
    "text": text.render(PASSING, verbose=True),
    "json": msgspec.json.encode(PASSING).decode() + "\n",
}


@pytest.mark.parametrize("page", PASSING_PAGES.values(), ids=list(PASSING_PAGES))
def test_a_clean_report_does_not_hide_a_failure_beside_it(page):
    assert read(page).verdict == "clean"  # though its warning tells of a crash
    assert essence(read(page + FORMATS["text"])) == essence(REPORT)
    for log in (page + CRASH, CRASH + page, page + page + CRASH):
        (finding,) = read(log).findings
        assert (finding.severity, finding.signal) == ("error", "SIGSEGV")
