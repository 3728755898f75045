"""Each tool that manages a project, for real and offline: the fix outlasts its sync, and undoes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import indexes
from tests.indexes import SITE, Channel, mismatch, only_publish, releases, user_of
from tests.support import findings, require, verified

WHY = "# Set by `envdoctor fix`: with "
PROJECT = f"""\
[project]
name = "app"
version = "1"
requires-python = "==3.{sys.version_info.minor}.*"
"""


def sh(site, *argv):
    done = subprocess.run(argv, capture_output=True, timeout=120, **site.options())
    return done.returncode, done.stdout + done.stderr


def must(site, *argv):
    status, output = sh(site, *argv)
    assert status == 0, output


def project_files(site):
    return {file.name: file.read_bytes() for file in site.work.iterdir() if file.is_file()}


def mend(site, *command):
    """Return the commands that `fix` has run, which must be the ones that it prints."""
    assert sh(site, *command)[0] == 1
    report = site.fix("--yes", "--", *command, timeout=300)
    assert report["status"] == 0, (
        report["notices"],
        findings(report)[0]["tried"],
        report["stderr"],
    )
    commands = verified(findings(report)[0])[0]["shell"]
    assert all(f"Running: {line}\n" in report["stderr"] for line in commands)
    return commands


@pytest.fixture
def tools(site, tmp_path):
    """No tool may see the machine's own settings, or leave anything in the test's TMPDIR."""
    home = str(tmp_path / "home")
    site.variables |= {"HOME": home, "XDG_CONFIG_HOME": home, "XDG_DATA_HOME": home}
    site.variables |= {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    site.variables |= {"no_proxy": "127.0.0.1", "VIRTUAL_ENV": ""}
    yield
    for left in site.temporary.iterdir():
        assert not left.name.startswith("envdoctor")
        subprocess.run(["rm", "-rf", left], check=True)


@pytest.mark.parametrize(
    ("lists", "command"),
    [
        ('dependencies = ["frames==1.0"]  # as in the paper\n', "uv add arrays==1.1"),
        (
            '[dependency-groups]\ndev = ["frames==1.0", "arrays"]  # as in the paper\n',
            "uv add --group dev arrays==1.1",
        ),
    ],
)
def test_a_uv_project(site, tools, lists, command):
    mismatch(site, only_publish)
    site.publish("frames", "2.0", **user_of("arrays", "new_api"))
    settings = f'[tool.uv]\nno-index = true\nfind-links = ["{site.root}/index"]\n'
    site.write("pyproject.toml", PROJECT + lists + settings)
    site.variables |= {"UV_PYTHON": sys.executable, "UV_OFFLINE": "1"}
    must(site, "uv", "sync")
    before = project_files(site)

    assert mend(site, "uv", "run", "main.py") == [command]

    text = (site.work / "pyproject.toml").read_text()
    assert all(part in text for part in ("frames==1.0", "# as in the paper", WHY))
    must(site, "uv", "sync", "--upgrade")
    must(site, "uv", "run", "main.py")
    assert (site.undo().returncode, project_files(site)) == (0, before)
    assert sh(site, ".venv/bin/python", "main.py")[0] == 1


@pytest.mark.tools
@pytest.mark.parametrize(
    "lists",
    [
        f'{PROJECT}dependencies = ["frames==1.0"]\n[tool.poetry]\npackage-mode = false\n',
        '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.11"\n'
        'frames = "^1.0"  # as in the paper\n',
    ],
    ids=["standard", "its-own"],
)
def test_a_poetry_project(site, tools, lists):
    require("poetry")
    mismatch(site, only_publish)
    site.publish("frames", "2.0", **user_of("arrays", "new_api"))
    site.variables |= {"VIRTUAL_ENV": str(site.root / "env"), "POETRY_KEYRING_ENABLED": "false"}
    site.variables |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": " "}
    with indexes.serving(site.root / "index") as url:
        site.write(
            "pyproject.toml", f'{lists}[[tool.poetry.source]]\nname = "firm"\nurl = "{url}"\n'
        )
        must(site, "poetry", "install")
        before = project_files(site), site.contents()

        (command,) = mend(site, "poetry", "run", "python", "main.py")

        assert command == "poetry add --source firm arrays==1.1"
        assert WHY in (site.work / "pyproject.toml").read_text()
        must(site, "poetry", "update")
    assert releases(site) == ["arrays-1.1", "frames-1.0"]
    assert (site.undo().returncode, (project_files(site), site.contents())) == (0, before)


@pytest.fixture
def channel(site, tools, tmp_path):
    """`py-frames` was built against `libarrays` 1, which is a library and no Python package."""
    made = Channel(tmp_path / "channel")
    for year, version in enumerate(("1.0", "1.1", "2.0"), 2021):
        symbol = "old_api" if version < "2" else "new_api"
        code = f"int {symbol}(void) {{ return 1; }}"
        library = site.library(f"{version}/libarrays.so", code, "-Wl,-soname,libarrays.so")
        made.add(
            "libarrays", version, f"{year}-01-01", {"lib/libarrays.so": Path(library).read_bytes()}
        )
    flags = (f"-L{site.packages}/1.0", "-larrays", "-Wl,-rpath,$ORIGIN/../../..")
    site.compiled("frames", "int old_api(void); int use(void) { return old_api(); }", *flags)
    (site.packages / "frames-1.0.dist-info/INSTALLER").write_text("conda\n")
    files = {
        f"{SITE}/{file.relative_to(site.packages)}": file.read_bytes()
        for file in site.packages.glob("frames*/*")
    }
    made.add("py-frames", "1.0", "2021-06-01", files, ["python", "libarrays >=1.0"])
    site.write("main.py", "import frames\n")
    site.variables |= {"CONDA_PKGS_DIRS": str(tmp_path / "pkgs"), "CONDA_CHANNELS": made.url}
    site.variables |= {"MAMBA_ROOT_PREFIX": str(tmp_path / "root")}
    site.variables |= {"CONDA_CHANNEL_ALIAS": tmp_path.as_uri()}  # a bare name stays on the disk
    site.variables |= {"CONDA_ADD_PIP_AS_PYTHON_DEPENDENCY": "false"}
    site.variables |= {"MAMBA_ADD_PIP_AS_PYTHON_DEPENDENCY": "false"}
    return made


def everything_in(prefix):
    files = (file for file in prefix.rglob("*") if "__pycache__" not in file.parts)
    return {file: file.is_file() and file.read_bytes() for file in files}


@pytest.mark.tools
@pytest.mark.parametrize("program", ["conda", "mamba", "micromamba"])
def test_a_conda_environment(site, channel, program):
    require(program)
    prefix = site.root / "conda"
    create = (program, "create", "-y", "--override-channels", "-c", channel.url, "-p")
    must(site, *create, prefix, "py-frames")
    listing = f"channels:\n  - {channel.url}\ndependencies:\n  - py-frames  # ours\n"
    site.write("environment.yml", listing)
    before = project_files(site), everything_in(prefix)

    (command,) = mend(site, str(prefix / "bin/python"), "main.py")

    assert command.startswith(f"{program} install -p {prefix} ") and "libarrays==1.1" in command
    assert (
        (site.work / "environment.yml")
        .read_text()
        .endswith(
            "fails (abi-mismatch:frames+libarrays).\n  - libarrays==1.1\n  - py-frames  # ours\n"
        )
    )
    must(site, program, "env", "create", "-y", "-p", site.root / "again", "-f", "environment.yml")
    must(site, site.root / "again/bin/python", "main.py")
    assert (site.undo().returncode, (project_files(site), everything_in(prefix))) == (0, before)


def pixi_workspace(site, channel, dependencies):
    require("pixi")
    workspace = f'[workspace]\nchannels = ["{channel.url}"]\nplatforms = ["{Channel.SUBDIR}"]\n'
    site.write("pixi.toml", f"{workspace}[dependencies]\n{dependencies}")
    must(site, "pixi", "install")


@pytest.mark.tools
def test_a_pinned_package_that_is_tied_to_the_release_moves_with_it(site, channel):
    for year, version in enumerate(("1.0", "1.1", "2.0"), 2021):
        channel.add("arrays", version, f"{year}-01-01", {}, [f"libarrays {version}.*"])
    pixi_workspace(site, channel, 'py-frames = "1.0.*"\narrays = ">=2.0,<3"\n')

    assert mend(site, "pixi", "run", "python", "main.py") == ["pixi add arrays==1.1 libarrays==1.1"]


def add_python_package(channel, name, version, day, source, depends):
    """conda calls it NAME-base, as it does matplotlib."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": source,
        f"{info}/METADATA": f"Name: {name}\nVersion: {version}\n",
        f"{info}/INSTALLER": "conda\n",
        f"{info}/RECORD": f"{name}.py,,\n",
    }
    content = {f"{SITE}/{path}": text.encode() for path, text in files.items()}
    channel.add(f"{name}-base", version, day, content, depends)


@pytest.mark.tools
def test_a_day_before_this_python_leads_to_the_oldest_release_that_is_built_for_it(site, channel):
    for year, version in enumerate(("1.0", "1.1", "2.0", "2.1", "3.0", "3.1", "3.2"), 2011):
        python = "python 2.7*" if version < "2" else "python >=3"
        source = "def register(): pass" if version < "3" else ""
        add_python_package(channel, "plots", version, f"{year}-01-01", source, [python])
    source = "import plots\nplots.register()"
    add_python_package(channel, "styles", "1.0", "2012-06-01", source, ["python", "plots-base"])
    site.write("main.py", "import styles\n")
    pixi_workspace(site, channel, 'styles-base = "1.0.*"\n')

    report = site.fix("--yes", "--", "pixi", "run", "python", "main.py", timeout=300)

    tried = re.findall(r"to try to install (\S+)\.", report["stderr"])
    assert (report["status"], tried[0]) == (0, "plots-base==2.0")
    assert verified(findings(report)[0])[0]["shell"] == ["pixi add plots-base==2.1"]


@pytest.mark.tools
def test_a_pixi_workspace(site, channel):
    pixi_workspace(site, channel, 'py-frames = "1.0.*"  # ours\n')
    prefix = site.work / ".pixi/envs/default"
    before = project_files(site), everything_in(prefix)

    assert mend(site, "pixi", "run", "python", "main.py") == ["pixi add libarrays==1.1"]

    assert WHY in (text := (site.work / "pixi.toml").read_text()) and "# ours" in text
    must(site, "pixi", "update")
    must(site, "pixi", "run", "python", "main.py")
    assert (site.undo().returncode, project_files(site)) == (0, before[0])
    assert sh(site, prefix / "bin/python", "main.py")[0] == 1
