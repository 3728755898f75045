import json
import os
import pty
from xml.etree import ElementTree

from tests.support import after, checked

NASTY = r"""
import os
os.write(1, b"\xff\xfe \x1b[31m\x1b]0;title\x07 [bold red]x[/] ``` </details> \x00\n")
os.write(1, b"::error::boo\n ##[error]boo\n")
os.write(1, os.environ["HF_TOKEN"].encode() + b"\n")
raise RuntimeError("</details> `x` [/] \x1b[2J <img src=x>\n::error::boo " + os.environ["HF_TOKEN"])
"""


def test_every_output_takes_its_format_from_its_extension(site):
    site.fixture("shadowed-version")
    names = ("a.json", "b.MD", "c.xml", "d.txt")

    done = site.envdoctor("scan", "--python", site.python, *(f"--output={name}" for name in names))

    saved, markdown, junit, text = ((site.work / name).read_text() for name in names)
    assert checked(saved)["verdict"] == "conflict"
    assert markdown.startswith("## envdoctor scan: conflict")
    suite = ElementTree.fromstring(junit).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert suite[1].get("name") == "shadowed-library:legacy+modern"
    assert text == done.stdout == site.envdoctor("explain", "a.json").stdout


def test_the_text_fits_80_columns_and_its_commands_stay_whole(site):
    site.fixture("libshm")

    done = site.envdoctor("scan", "--python", site.python, "-o", "report.json")

    rows = done.stdout.splitlines()
    assert json.loads((site.work / "report.json").read_text())["findings"][0]["reproducer"] in rows
    assert all(len(row) <= 80 for row in rows if str(site.root) not in row)
    first_screen = "\n".join(rows[:24])
    assert rows[0].startswith("ERROR") and "import oldtorch\nimport simulator" in first_screen
    assert "\nConflict: " in done.stdout and "Next: import oldtorch before simulator" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_a_healthy_scan_fits_one_screen_and_v_adds_the_libraries(site):
    for name in "abcd":
        site.native(name)

    brief, full = (site.envdoctor("scan", "--python", site.python, *v).stdout for v in ([], ["-v"]))

    assert len(brief.splitlines()) < 24
    assert "_native.so" in full and "_native.so" not in brief


def test_v_gives_the_whole_safe_order(site):
    site.fixture("libshm")
    bystanders = ("abc", "bisect", "csv", "errno", "glob", "heapq", "json")

    brief = site.envdoctor(
        "scan", "--python", site.python, "-o", "a.json", "simulator", "oldtorch", *bystanders
    )
    full = site.envdoctor("explain", "-v", "a.json")

    assert "heapq" not in brief.stdout
    assert all(name in full.stdout.partition("Safe order: ")[2] for name in bystanders)


def test_a_terminal_gets_progress_and_colour_unless_no_color(site):
    site.native("a")

    def on_terminal(**variables):
        leader, follower = pty.openpty()
        site.envdoctor(
            "scan",
            "--python",
            site.python,
            stdout=follower,
            stderr=follower,
            env={"TERM": "xterm"} | variables,
        )
        shown = os.read(leader, 1 << 16).decode(errors="replace")
        os.close(leader)
        os.close(follower)
        return shown

    assert " of about " in (shown := on_terminal()) and "\x1b[1;32mClean:" in shown
    assert "\nClean:" in on_terminal(NO_COLOR="1")


def test_what_a_package_prints_stays_text_and_keeps_no_secret(site):
    site.module("rude", NASTY)
    summary = site.write("summary", "earlier\n")
    variables = {
        "HF_TOKEN": "hf_abcdefgh",
        "GITHUB_ACTIONS": "true",
        "GITHUB_STEP_SUMMARY": summary,
    }
    outputs = [f"--output=r.{extension}" for extension in ("txt", "md", "xml")]

    done = site.envdoctor(
        "scan", "rude", "-v", "--python", site.python, "--format=json", *outputs, env=variables
    )

    assert checked(done.stdout)["verdict"] == "broken"
    found, annotation = done.stderr.splitlines()
    assert annotation.startswith("::error title=envdoctor%3A rude fails on import")
    ElementTree.parse(site.work / "r.xml")
    assert (site.work / "summary").read_text().startswith("earlier\n\n## envdoctor")
    for text in (
        done.stdout,
        found,
        annotation[2:],
        *(file.read_text() for file in site.work.iterdir()),
    ):
        assert not any(part in text for part in ("hf_abcdefgh", "\x1b", "\0", "##["))
        assert not any(row.lstrip().startswith("::") for row in text.splitlines())
    assert "[bold red]x[/]" in (site.work / "r.txt").read_text()


def test_configuration_gives_the_steps_and_ignores_a_finding(site):
    site.module("a")
    site.module("b", after("a"))
    site.module("c")
    config = (
        '\ufeff[tool.envdoctor]\r\nsteps = ["a", "b", "c"]\r\nskip = ["c"]\r\nexercises = ["a"]\r\n'
    )
    site.write("pyproject.toml", config.replace('["a"]', '["a.__name__"]'))

    report = site.scan()
    assert (report["steps"], report["exercises"], report["status"]) == (
        ["import a", "import b"],
        ["a.__name__"],
        1,
    )
    assert site.scan("--fail-on", "never")["status"] == 0

    site.write(
        "pyproject.toml",
        config + f'ignore = [{{id = "{report["findings"][0]["id"]}", reason = "known"}}]',
    )
    report = site.scan()
    assert (report["verdict"], report["findings"][0]["ignored"], report["status"]) == (
        "conflict",
        "known",
        0,
    )
