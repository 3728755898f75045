import json
import re
from html.parser import HTMLParser

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from envdoctor.changes.shell import command
from envdoctor.report.record import Library, from_json
from envdoctor.report.redact import Identity, redact
from envdoctor.report.render import github, markdown
from tests.report.test_record import SAVED

REPORT = from_json(json.loads(SAVED.read_text()))
NOBODY = Identity("", "", "")
pieces = [
    "`",
    "```",
    "</details>",
    "<img src=x>",
    "[a](b)",
    "|",
    "\\",
    "*",
    "\n",
    "\n\n",
    "# ",
    "- ",
    " ",
    "a",
]
nasty = st.lists(st.sampled_from(pieces), max_size=8).map(lambda parts: "x" + "".join(parts) + "x")


def with_finding(**fields):
    return replace(REPORT, findings=(replace(REPORT.findings[0], **fields),))


def structure(report):
    """The tags that GitHub's own parser makes of it, apart from code."""
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.handle_endtag = lambda tag: tags.append(f"/{tag}")
    source = markdown.render(report, identity=NOBODY)
    parser.feed(cmarkgfm.github_flavored_markdown_to_html(source, Options.CMARK_OPT_UNSAFE))
    return [tag for tag in tags if tag.strip("/") != "code"]


def test_the_verdict_and_reproducer_come_first_and_details_are_folded():
    text = markdown.render(REPORT, identity=NOBODY)

    marks = [
        "conflict",
        REPORT.findings[0].reproducer,
        "**Cause**",
        "**Fix**",
        "<details>",
        "glibc",
    ]
    assert sorted(marks, key=text.index) == marks
    assert REPORT.findings[0].libraries[0].build_id in text


@given(nasty)
def test_text_from_packages_never_changes_the_structure(text):
    def holding(value):
        library = Library(path=value, distribution=value)
        return with_finding(
            title=value,
            cause=value,
            output=value,
            symbols=(value,),
            libraries=(library,),
            remarks=(value,),
        )

    assert structure(holding(text)) == structure(holding("x"))


def test_a_large_report_is_trimmed_from_the_least_useful_end_and_says_so():
    finding = replace(REPORT.findings[0], output="🙂" * 9000)
    report = replace(REPORT, findings=(finding,) * 12, libraries=REPORT.libraries * 400)

    text = markdown.render(report, identity=NOBODY)

    assert len(text.encode("utf-16-le")) // 2 <= markdown.LIMIT
    assert "Left out to fit the size limit: the list of loaded libraries" in text
    assert text.count("**Cause**") == 12 and text.count("<details>") == text.count("</details>")


@pytest.mark.parametrize(
    ("identity", "before", "after"),
    [
        (
            Identity("/root", "root", "gpu-07"),
            "the root cause in /root/env, not /rootfs; root@gpu-07",
            "the root cause in ~/env, not /rootfs; <user>@<host>",
        ),
        (
            Identity("/home/alice", "alice", "lab.example.org"),
            "/data/alice/x for alice, no malice, on lab.example.org",
            "/data/<user>/x for <user>, no malice, on <host>",
        ),
        (
            Identity("/home/ray", "ray", "vm"),
            "/home/ray/site-packages/ray/x array",
            "~/site-packages/ray/x array",
        ),
    ],
)
def test_names_are_replaced_without_mangling_words(identity, before, after):
    assert redact(with_finding(cause=before), identity).findings[0].cause == after


def test_a_redacted_reproducer_still_runs(site):
    check = (
        f'import os; assert os.path.isdir("{site.work}") and os.environ["PYTHONPATH"] == '
        f'"{site.work}/a b"'
    )
    report = with_finding(
        reproducer=command(site.python, [check], {"PYTHONPATH": f"{site.work}/a b"})
    )

    reproducer = redact(report, Identity(str(site.root), "", "")).findings[0].reproducer

    assert str(site.root) not in reproducer
    assert site.shell(reproducer, HOME=str(site.root)) == 0


def test_annotations_stay_within_the_runner_s_limits():
    finding = replace(REPORT.findings[0], title="a: b, 100%", cause="x" * 9000)

    rows = github.annotations(replace(REPORT, findings=(finding,) * 30)).splitlines()

    assert len(rows) == 10 and "21 more" in rows[-1]
    assert rows[0].startswith("::error title=envdoctor%3A a%3A b%2C 100%25::")
    assert len(re.sub("%..", ".", rows[0].split("::")[2])) <= 4096
