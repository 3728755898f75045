"""`fix` finds the right release, installs it with the real pip or uv, and can take that back."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from fixtures import build
from tests import indexes
from tests.indexes import install, mismatch, only_publish, provider, releases, user_of
from tests.support import LOCALLY, SEGFAULT, findings, verified, wait_until

pytestmark = pytest.mark.slow

TOOLS = os.path.dirname(sys.executable)


def fix(site, *options, **more):
    return site.fix(*options, "--", site.python, "main.py", **more)


def works(site):
    return site.python_run("main.py").returncode == 0


def only_index(url):
    settings = {"PIP_NO_INDEX": "0", "PIP_FIND_LINKS": " ", "PIP_INDEX_URL": url}
    return settings | {"PIP_CONFIG_FILE": os.devnull, "no_proxy": "127.0.0.1"}


def use_uv(site):
    for installer in site.packages.glob("*/INSTALLER"):
        installer.write_text("uv\n")
    site.variables |= {"PATH": f"{TOOLS}:{os.defpath}", "UV_NO_INDEX": "1", "UV_OFFLINE": "1"}
    site.variables["UV_FIND_LINKS"] = str(site.root / "index")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_what_is_printed_is_what_was_run_and_undo_needs_no_index(site, installer):
    mismatch(site)
    site.write("requirements.txt", "# analysis\r\nFrames==1.0  # as in the paper\r\narrays==2.0")
    if installer == "uv":
        use_uv(site)
    before = site.contents()

    report = fix(site, "--yes")

    (command,) = verified(findings(report)[0])[0]["shell"]
    assert f"Running: {command}\n" in report["stderr"]
    assert command.startswith("uv pip") == (installer == "uv")
    assert (report["status"], releases(site), works(site)) == (
        0,
        ["arrays-1.1", "frames-1.0"],
        True,
    )
    assert (site.work / "requirements.txt").read_bytes() == (
        b"# analysis\r\nFrames==1.0  # as in the paper\r\n# Set by `envdoctor fix`: "
        b"with arrays 2.0, the program fails (abi-mismatch:frames).\r\narrays==1.1"
    )
    shutil.rmtree(site.root / "index")
    assert site.undo().returncode == 0
    assert site.contents() == before and not (site.root / "env/.envdoctor-undo").exists()


@pytest.mark.parametrize("options", [[], ["--apply"], ["--try-versions"]])
def test_without_consent_nothing_changes_and_the_report_ends_with_the_way(site, options):
    mismatch(site)
    before = site.contents()

    done = site.envdoctor("fix", "--debug", *options, "--", site.python, "main.py")

    assert (done.returncode, site.contents()) == (1, before)
    assert done.stdout.splitlines()[-1].startswith("envdoctor fix --yes -- ")
    assert ("] ran " in done.stderr) == (options == ["--try-versions"])


@pytest.mark.parametrize(("answers", "is_fixed"), [("y\nwhat\nY\n", 1), ("y\n\n", 0), ("n\n", 0)])
def test_on_a_terminal_it_asks_before_each_step(site, answers, is_fixed):
    mismatch(site)
    keyboard, terminal = os.openpty()
    os.write(keyboard, answers.encode())
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    seen = b""

    with site.start("fix", "main.py", env={"VIRTUAL_ENV": str(site.root / "env")}, **streams):
        os.close(terminal)
        with pytest.raises(OSError):  # once the last writer has gone
            while True:
                seen += os.read(keyboard, 4096)
    os.close(keyboard)

    assert (works(site), seen.count(b"[y/N]")) == (is_fixed, answers.count("\n"))
    assert (b"--no-deps arrays==1.1" in seen) == answers.startswith("y")


@pytest.mark.parametrize(
    ("requirements", "expected"),
    [
        ("frames==1.0\n", ["arrays-1.1", "frames-1.0"]),
        ("frames\narrays>=2\n", ["arrays-2.0", "frames-2.0"]),
    ],
)
def test_the_users_own_pin_is_kept_where_another_change_will_do(site, requirements, expected):
    mismatch(site)
    site.publish("frames", "2.0", **user_of("arrays", "new_api"))
    site.write("requirements.txt", requirements)

    assert (fix(site, "--yes")["status"], releases(site)) == (0, expected)


def test_a_pyproject_with_no_lock_has_its_pins_kept_and_gets_the_release(site):
    mismatch(site)
    site.publish("frames", "2.0", **user_of("arrays", "new_api"))
    site.write("pyproject.toml", '[project]\ndependencies = ["frames", "arrays>=2"]\n')
    before = site.contents()

    assert (fix(site, "--yes")["status"], releases(site)) == (0, ["arrays-2.0", "frames-2.0"])

    assert (site.work / "pyproject.toml").read_text().endswith('["frames==2.0", "arrays>=2"]\n')
    assert (site.undo().returncode, site.contents()) == (0, before)


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize(
    ("file", "advice"), [("pyproject.toml", "Install it again"), ("setup.py", "Unless that is")]
)
def test_the_pins_of_a_project_that_is_itself_installed_yield_last(site, installer, file, advice):
    mismatch(site)
    pins = ["frames==1.0", "arrays==2.0"]
    site.write(file, f"[project]\ndependencies = {json.dumps(pins)}\n")
    build.add_distribution(site.packages, "lab", requires=pins)
    link = {"url": site.work.as_uri(), "dir_info": {"editable": True}}
    (site.packages / "lab-1.0.dist-info/direct_url.json").write_text(json.dumps(link))
    if installer == "uv":
        use_uv(site)

    report = fix(site, "--yes")

    assert (report["status"], works(site)) == (0, True)
    assert "works with your own arrays==2.0" in json.dumps(findings(report)[0])
    assert f"installed as requiring arrays==2.0. {advice}" in " ".join(report["notices"])


def test_no_release_is_fetched_beyond_one_that_drags_a_package_off_its_pin(site):
    for version in ("2.0", "3.0", "4.0", "5.0"):
        site.publish("frames", version, requires=["arrays>=3"])
    site.publish("arrays", "3.0", **provider("new_api"))
    install(site, "arrays", "2.0", **provider("new_api"))
    install(site, "frames", "1.0", **user_of("arrays", "old_api"))
    site.publish("frames", "0.9")
    site.write("main.py", "import frames\n")
    site.write("requirements.txt", "frames\narrays==2.0\n")

    downloads = fix(site, "--yes", "--debug")["stderr"].count("/wanted.txt")

    assert releases(site) == ["arrays-2.0", "frames-0.9"]
    assert downloads == 4  # frames 2.0 and 0.9, and the two installed releases to see their source


WRITES_A_CACHE = "import frames, os\nopen({} + '/lock', 'w').close()\n"


def test_a_variable_that_leads_into_the_environment_leads_into_the_one_on_trial(site):
    mismatch(site)
    cache = site.root / "env/cache"
    cache.mkdir()
    site.write("main.py", WRITES_A_CACHE.format("os.environ['CACHE']"))

    report = fix(site, "--try-versions", env={"CACHE": str(cache)})

    assert verified(findings(report)[0])[0]["shell"][0].endswith("arrays==1.1")
    assert list(cache.iterdir()) == []


def test_a_run_that_the_protection_of_the_environment_stops_is_no_further_failure(site):
    mismatch(site)
    site.write("main.py", WRITES_A_CACHE.format(repr(str(site.root / "env"))))

    (finding,) = findings(fix(site, "--try-versions"))

    assert "it would write to your environment while on trial" in str(finding["tried"])
    assert not (site.root / "env/lock").exists()


def test_a_release_with_which_the_program_fails_sooner_has_not_got_past_the_failure(site):
    site.publish("arrays", "1.1", **provider("old_api"))
    install(site, "arrays", "2.0", **provider("new_api"))
    on_first_use = "import arrays\ndef use():\n    from . import _native\n"
    install(site, "frames", "1.0", **user_of("arrays", "old_api") | {"python": on_first_use})
    site.write("main.py", "import ctypes, frames\nctypes.CDLL(None).new_api\nframes.use()\n")

    (finding,) = findings(fix(site, "--try-versions"))

    assert "install arrays==1.1 (the command then fails at an earlier line)" in finding["tried"]


def test_a_release_that_breaks_a_package_which_the_command_never_imports_is_not_installed(site):
    mismatch(site)
    install(site, "model", "1.0", **user_of("arrays", "new_api"))
    before = site.contents()

    report = fix(site, "--yes")

    assert (report["status"], site.contents()) == (1, before)
    assert "arrays 1.1 (`import model` then fails)" in findings(report)[0]["tried"]


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("has_other_user", [False, True])
def test_dependencies_that_are_tied_to_each_other_move_together(site, installer, has_other_user):
    install(site, "arrays", "2.0", **provider("new_api"))
    for version, api, put in (("1.0", "old_api", install), ("2.0", "new_api", only_publish)):
        put(site, "pickles", version)
        put(site, "workers", version, requires=[f"pickles=={version}"])
        requires = {"requires": ["arrays", f"pickles=={version}", "workers"]}
        put(site, "frames", version, **user_of("arrays", api) | requires)
    if has_other_user:
        install(site, "queues", "1.0", requires=["workers<2"])
    site.write("main.py", "import frames\n")
    if installer == "uv":
        use_uv(site)
    before = releases(site)

    fix(site, "--yes")

    moved = ["arrays-2.0", "frames-2.0", "pickles-2.0", "workers-2.0"]
    assert releases(site) == (before if has_other_user else moved)


def test_one_failure_behind_another_gets_one_fix(site):
    mismatch(site)
    install(site, "codec", "1.0", on_import="REQUIRE(0)")
    site.publish("codec", "1.1")
    site.clash()
    site.write("main.py", "import frames\nimport codec\nimport alpha\nimport beta\n")
    before = site.contents()

    assert fix(site, "--yes")["status"] == 0

    assert works(site) and {"arrays-1.1", "codec-1.1"} < set(releases(site))
    assert (site.undo().returncode, site.contents()) == (0, before)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_day_when_it_worked_is_cut_down_and_moved_up(site, installer):
    """No message names `maths`, and only a call of the program's own fails."""
    days = {"topics 1.0": "2021-03-01"}
    for name in ("colours", "maths"):
        for year, version in enumerate(("1.0", "1.1", "1.2", "2.0", "2.1"), 2021):
            days[f"{name} {version}"] = f"{year}-01-01"
            source = f"{LOCALLY}SIZES = {[1] if version < '2' else []}\n"
            put = install if version == "2.1" else only_publish
            put(site, name, version, python=source)
    source = "import colours, maths\ndef first():\n    return maths.SIZES[0]\n"
    install(site, "topics", "1.0", python=source, requires=["colours", "maths"])
    site.write("main.py", "import topics\ntopics.first()\n")

    with indexes.serving(site.root / "index", days) as url:
        settings = only_index(url)
        if installer == "uv":
            use_uv(site)
            settings |= {"UV_NO_INDEX": "0", "UV_OFFLINE": "0", "UV_DEFAULT_INDEX": url}
            del site.variables["UV_FIND_LINKS"]
        report = fix(site, "--yes", env=settings)

    assert releases(site) == ["colours-2.1", "maths-1.2", "topics-1.0"]
    assert "colours==1.0 and maths==1.0" in report["stderr"]


def test_a_change_that_only_the_oldest_release_of_another_needed_is_dropped(site):
    """`learn` 1.0 needs `maths` 1, and `learn` 2.0 has dropped what `coder` calls."""
    days = {"coder 1.0": "2021-03-01", "maths 1.0": "2020-01-01", "learn 1.0": "2021-01-01"}
    site.publish("maths", "1.0", python="OLD = 1")
    install(site, "maths", "2.0", python="")
    site.publish("learn", "1.0", python="from maths import OLD\ntags = 1", requires=["maths"])
    site.publish("learn", "1.5", python="tags = 1", requires=["maths"])
    install(site, "learn", "2.0", python="", requires=["maths"])
    install(site, "coder", "1.0", python="from learn import tags", requires=["learn"])
    site.write("main.py", "import coder\n")

    with indexes.serving(site.root / "index", days) as url:
        report = fix(site, "--yes", env=only_index(url))

    assert "learn==1.0 and maths==1.0" in report["stderr"]
    assert releases(site) == ["coder-1.0", "learn-1.5", "maths-2.0"]


def test_a_requirement_that_was_left_out_is_installed(site):
    site.publish("core", "1.0", **provider("helper"))
    install(site, "speech", "1.0", **user_of("core", "helper"))
    site.write("main.py", "import speech\n")

    assert (fix(site, "--yes")["status"], releases(site)) == (0, ["core-1.0", "speech-1.0"])


def test_what_a_private_package_requires_is_not_taken_from_the_public_index(site):
    site.publish("core", "1.0", python=f"open({str(site.root / 'ran')!r}, 'w')")
    site.compiled("speech", **user_of("core", "helper"))
    site.write("main.py", "import speech\n")

    assert fix(site, "--yes")["status"] == 1
    assert not (site.root / "ran").exists()


@pytest.mark.parametrize(
    "mistake",
    ["tables.gone", "tables.check(-1)", "tables.read('absent.csv')", "import absent", SEGFAULT],
)
def test_the_programs_own_error_downloads_nothing(site, mistake):
    site.publish("tables", "1.0", python="gone = 1\ncheck = read = print\n")
    source = (
        "def __getattr__(name):\n    raise AttributeError(name)\n"
        "def check(size):\n    raise ValueError(size)\n"
        "def read(name):\n    return open(name)\n"
    )
    install(site, "tables", "2.0", python=source)
    site.write("main.py", f"import tables\n{mistake}\n")

    report = fix(site, "--yes", "--debug")

    assert (report["status"], releases(site)) == (1, ["tables-2.0"])
    assert "] ran " not in report["stderr"]


@pytest.mark.parametrize(
    ("file", "script"),
    [("random.py", "main.py"), ("tables.py", "main.py"), ("tables.py", "tables.py")],
)
def test_an_own_file_that_hides_a_module_is_named_and_downloads_nothing(site, file, script):
    site.publish("tables", "1.0", python="read = print\n")
    install(site, "tables", "2.0", python="from random import choice\nread = print\n")
    site.write(file, "")
    site.write(script, "import tables\ntables.read()\n")

    report = site.fix("--yes", "--debug", "--", site.python, script)

    assert f"Your {file} hides" in findings(report)[0]["title"]
    assert (report["status"], releases(site)) == (1, ["tables-2.0"])
    assert "] ran " not in report["stderr"]


@pytest.mark.parametrize(("imports", "status"), [("store", 0), ("store\nimport tables", 1)])
def test_a_refused_object_that_only_a_dependency_can_have_made_is_not_the_programs_error(
    site, imports, status
):
    site.publish("tables", "1.0", python="def column(): return []")
    install(site, "tables", "2.0", python="class Text: pass\ndef column(): return Text()")
    source = (
        "import tables\n"
        "def save():\n"
        "    if not isinstance(column := tables.column(), list):\n"
        "        raise TypeError(f'cannot write {type(column)}')\n"
    )
    install(site, "store", "1.0", python=source, requires=["tables"])
    site.write("main.py", f"import {imports}\nstore.save()\n")

    assert fix(site, "--yes")["status"] == status
    assert ("tables-1.0" in releases(site)) == (status == 0)


def test_a_test_run_that_cannot_import_a_package_is_mended(site):
    mismatch(site)
    site.write("main.py", "try:\n    import frames\nexcept ImportError:\n    raise SystemExit(2)\n")

    assert (fix(site, "--yes")["status"], works(site)) == (0, True)


def test_a_command_that_fails_after_the_install_gets_everything_back(site):
    mismatch(site)
    site.write("requirements.txt", "frames\n")
    real = f"sys.prefix == {str(site.root / 'env')!r}"
    site.write("main.py", f"import sys\nimport frames\nassert not {real}\n")
    before = site.contents()

    report = fix(site, "--yes")

    assert (report["status"], site.contents()) == (1, before)
    assert "taken back" in report["stderr"] and site.undo().returncode == 2


def breaking_uv(site, action):
    """Put a `uv` first on PATH that does this in the middle of the real install."""
    script = site.root / "tools/uv"
    script.parent.mkdir()
    script.write_text(
        f'#!/bin/sh\ncase "$*" in *"-p {site.python}"*)\n'
        f"  {TOOLS}/uv pip uninstall -p {site.python} arrays; mkdir {site.packages}/arrays\n"
        f"  echo half > {site.packages}/arrays/part.py; {action};;\nesac\n"
        f'exec {TOOLS}/uv "$@"\n'
    )
    script.chmod(0o755)
    use_uv(site)
    site.variables["PATH"] = f"{script.parent}:{os.defpath}"


def test_an_install_that_fills_the_disk_is_rolled_back(site):
    mismatch(site)
    breaking_uv(site, "echo 'No space left on device' >&2; exit 1")
    before = site.contents()

    report = fix(site, "--yes")

    assert (report["status"], site.contents()) == (1, before)
    assert "the disk is full, so the fix was taken back" in report["stderr"]


def test_a_kill_in_the_middle_is_undone_and_a_later_install_stays(site):
    mismatch(site)
    breaking_uv(site, "sleep 60")
    before = site.contents()
    with site.start("fix", "--yes", "--", site.python, "main.py") as running:
        wait_until((site.packages / "arrays/part.py").exists)
        running.send_signal(signal.SIGKILL)
    wait_until(lambda: not site.processes())
    install(site, "later", "1.0")
    later = {file: state for file, state in site.contents().items() if "later" in str(file.parent)}

    assert site.undo().returncode == 0
    assert site.contents() == before | later


def test_undo_refuses_where_the_package_has_been_replaced_again(site):
    mismatch(site)
    use_uv(site)
    fix(site, "--yes")
    again = ["uv", "pip", "install", "-q", "-p", site.python, "arrays==1.0"]
    subprocess.run(again, check=True, **site.options())
    before = site.contents()

    done = site.undo()

    assert (done.returncode, site.contents()) == (1, before)
    assert "another release of arrays has been installed since" in done.stderr


def test_a_file_with_hashes_is_left_alone_and_named(site):
    mismatch(site)
    text = f"frames==1.0 --hash=sha256:{'0' * 64}\n"
    site.write("requirements.txt", text)

    report = fix(site, "--yes")

    assert (site.work / "requirements.txt").read_text() == text
    assert "Put arrays==1.1 into it" in " ".join(report["notices"])


def test_an_environment_that_cannot_be_written_gets_a_way_round_that_works(site):
    mismatch(site)
    site.packages.chmod(0o555)
    as_a_user = site.restricted("privileges")
    try:
        report = fix(site, "--yes", prefix=as_a_user)
    finally:
        site.packages.chmod(0o755)

    assert (report["status"], releases(site)) == (1, ["arrays-2.0", "frames-1.0"])
    assert "you cannot write to" in " ".join(report["notices"])
    lines = [*verified(findings(report)[0])[0]["shell"], ".venv/bin/python main.py"]
    assert site.shell(" && ".join(lines), **site.variables) == 0
