"""Watching a program must not change it."""

import subprocess

import psutil
import pytest

from tests.support import findings, wait_until

SHOW = "import os, sys; print(list(os.environ.items()), sys.path, flush=True); os.system('env')"


@pytest.mark.parametrize("variables", [{}, {"PYTHONPATH": "lib"}, {"PYTHONPATH": ""}])
def test_it_sees_the_variables_that_it_would_have_seen(site, variables):
    variables = variables | {"LANG": "C", "LC_ALL": ""}  # in which Python sets LC_CTYPE for itself
    command = ["sh", "-c", f'env; {site.python} -c "{SHOW}"; {site.python} -I -c "{SHOW}"']

    plain = subprocess.run(command, capture_output=True, **site.options(variables))
    watched = site.envdoctor("run", "--", *command, env=variables)

    assert watched.stdout == plain.stdout


def test_neither_it_nor_its_child_outlives_envdoctor(site):
    code = "import os, time; os.fork(); os.write(1, b'%d\\n' % os.getpid()); time.sleep(600)"

    with site.start(
        "run", "--", site.python, "-c", code, env={"TMPDIR": str(site.root)}
    ) as watcher:
        processes = [psutil.Process(int(watcher.stdout.readline())) for _ in range(2)]
        watcher.kill()

    wait_until(lambda: not any(map(is_alive, processes)), seconds=20)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_daemon_that_it_starts_lives_on(site):
    command = "(sleep 1; touch done) >/dev/null 2>&1 &"

    done = site.envdoctor("run", "--", "sh", "-c", command)

    assert done.returncode == 0
    wait_until((site.work / "done").exists, seconds=20)


@pytest.mark.parametrize(("body", "status"), [("return 0;", 0), ("malloc(9); return 0;", 1)])
def test_a_sanitizer_still_checks_for_leaks(site, body, status):
    code = f"#include <stdlib.h>\nint main() {{ {body} }}"
    program = site.library("checked", code, "-fsanitize=address", "-w")

    done = site.envdoctor("run", "--", "sh", "-c", f"{program}; exit $?")

    assert done.returncode == status and "ptrace" not in done.stderr
    assert ("9 byte(s) leaked" in done.stderr) == bool(status)


@pytest.mark.parametrize("status", [0, 3])
@pytest.mark.parametrize("name", ["SIGABRT", "SIGSEGV"])
def test_a_signal_that_it_handles_is_no_crash(site, name, status):
    done, report = site.run(
        f"""
        import os, signal, sys
        signal.signal(signal.{name}, lambda *_: None)
        os.kill(os.getpid(), signal.{name})
        sys.exit({status})
        """
    )

    assert done.returncode == status
    assert [finding["signal"] for finding in findings(report)] == [None] * bool(status)


def test_a_script_with_no_first_line_starts_as_from_a_shell(site):
    script = site.work / site.write("start", 'echo "started with $1"')
    script.chmod(0o755)

    assert site.envdoctor("run", "--", "./start", "this").stdout == "started with this\n"
