"""No secret reaches a report, and the text around it does."""

import json

import pytest

from envdoctor.environment.secrets import scrub
from tests.support import findings, notebook

KEY = "made-up-6666-made-up-6666"


@pytest.mark.parametrize(
    "text",
    [
        "cannot reach postgres://ann:{}@db.invalid/x",
        "cloning https://{}@host.invalid/x.git failed",
        "GET https://h.invalid/x?a=1&X-Amz-Signature={}&b=2",
        "AccountName=a;AccountKey={};Suffix=x",
        "Server=db;Uid=sa;Pwd={};",
        "host=db password={} user=me",
        "Authorization: Bearer {}",
        "headers={{'Authorization': 'Basic {}'}}",
        "X-Api-Key: {}",
        '{{"access_token": "{}", "expires": 3}}',
        "login(password='{}')",
        "train.py --password {} --epochs 3",
        "['tool', '--api-key', '{}']",
    ],
)
def test_a_secret_is_known_by_what_stands_around_it(text):
    assert scrub(text.format(KEY), {}) == text.format("<hidden>")


@pytest.mark.parametrize(
    "secret", ["eyJ" + "a" * 9 + ".b" + "b" * 9 + ".c-c", "hf_" + "A" * 34, f"sk-{KEY}"]
)
def test_a_secret_is_known_by_its_own_shape(secret):
    assert scrub(f"refused {secret} (401)", {}) == "refused <hidden> (401)"


@pytest.mark.parametrize(
    "text",
    [
        "undefined symbol: _ZN5token6secretEv",
        "load(name, token=token)",
        "train.py --tokenizer bert-base --max-tokens 20000 --key-file id.pem",
        "connect(password=os.environ['DB'])",
        "git+ssh://git@host.invalid/x.git",
        "http://localhost:8080/a@b",
        "SyntaxError: invalid token: unexpected",
        "/lib/site-packages/hf_xet/hf_xet.abi3.so",
    ],
)
def test_what_only_looks_alike_stays(text):
    assert scrub(text, {}) == text


def test_the_secret_part_of_any_variable_is_hidden_where_it_stands_alone():
    variables = {"DATA": f"https://h.invalid/x?token={KEY}"}

    assert scrub(f"bad key {KEY}", variables) == "bad key <hidden>"


def test_a_key_that_a_package_loads_or_the_user_types_is_in_no_format(site):
    site.module("loader", f"import os; os.environ['MY_TOKEN'] = '{KEY}a'")
    fails = f"import loader, os; url = 'x://me:{KEY}b@db'; raise OSError(os.environ['MY_TOKEN'])"
    outputs = [f"report.{suffix}" for suffix in ("txt", "md", "xml")]

    report = site.scan(fails, *(f"--output={name}" for name in outputs))

    assert findings(report)[0]["exception"] == "OSError: <hidden>"
    assert KEY not in str(report) + "".join((site.work / name).read_text() for name in outputs)


@pytest.mark.parametrize("form", ["text", "markdown", "json", "junit"])
def test_a_log_s_exception_is_quoted_without_its_password(site, form):
    raised = f"ImportError: cannot reach postgres://ann:{KEY}@db.invalid/x"
    log = site.write(
        "a.log", f'Traceback (most recent call last):\n  File "a.py", line 1\n{raised}'
    )

    shown = site.envdoctor("explain", log, "--format", form).stdout

    assert "db.invalid" in shown and KEY not in shown


@pytest.mark.parametrize("command", ["run", "fix"])
def test_a_secret_given_as_an_option_is_in_no_format_and_no_log(site, command):
    site.clash()
    site.write("train.py", "import sys; print(sys.argv[2], file=sys.stderr)\nimport alpha, beta\n")
    outputs = [site.root / f"report.{suffix}" for suffix in ("txt", "md", "xml", "json")]
    argv = [site.python, "train.py", "--password", f"{KEY}a", f"--api-key={KEY}b"]

    done = site.envdoctor(
        command, "--debug", *(f"--output={file}" for file in outputs), "--", *argv
    )

    own_output = f"{KEY}a\n" if command == "run" else ""
    shown = done.stdout + done.stderr.replace(own_output, "", 1)
    assert "symbol-interposition" in outputs[0].read_text()
    assert KEY not in shown + "".join(file.read_text() for file in outputs)


def test_a_patch_to_a_notebook_shows_none_of_its_outputs(site):
    site.clash()
    site.write("train.py", "import alpha, beta\n")
    document = json.loads(notebook("import alpha, beta\n"))
    document["cells"][0]["outputs"] = [{"output_type": "stream", "text": "a patient's name"}]
    site.write("explore.ipynb", json.dumps(document))

    report = site.fix("--apply", "--", site.python, "train.py")

    assert "explore.ipynb" in report["changed_files"] and "patient" not in str(report)
    assert "a patient's name" in (site.work / "explore.ipynb").read_text()
