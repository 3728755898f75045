"""The choice against that of each real tool, offline."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from envdoctor.environment.choice import default_choice
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.errors import UsageError
from fixtures import build
from tests.indexes import Channel
from tests.support import require

PROJECT = '[project]\nname = "{}"\nversion = "1"\nrequires-python = ">=3.8"\n'


def output_of(*argv):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def prefix_under(*tool):
    return Path(output_of(*tool, "python", "-c", "import sys; print(sys.prefix)"))


@pytest.fixture
def active(project):
    build.make_environment(project.parent / "active")
    return str(project.parent / "active")


@pytest.mark.parametrize("variables", [{}, {"UV_PROJECT_ENVIRONMENT": "elsewhere"}])
@pytest.mark.parametrize("start", ["src", "libs/member", "libs/excluded", "apart"])
def test_uv(project, active, monkeypatch, start, variables):
    workspace = '[tool.uv.workspace]\nmembers = ["libs/*"]\nexclude = ["libs/excluded"]\n'
    (project / "pyproject.toml").write_text(PROJECT.format("app") + workspace)
    for folder in (project / "libs/member", project / "libs/excluded", project / "apart"):
        folder.mkdir(parents=True)
        (folder / "pyproject.toml").write_text(PROJECT.format(folder.name))
    os.environ.update(variables, VIRTUAL_ENV=active, UV_PYTHON=sys.executable, UV_OFFLINE="1")
    monkeypatch.chdir(project / start)

    assert prefix_under(sys.executable, "-m", "uv", "run") == default_choice().prefix


@pytest.mark.tools
@pytest.mark.parametrize(
    ("commands", "variables"),
    [
        ([], {}),
        (["config virtualenvs.in-project true --local"], {}),
        (["config virtualenvs.path {cache-dir}/mine"], {"POETRY_CACHE_DIR": "~/big"}),
        (["config virtualenvs.in-project true"], {"POETRY_VIRTUALENVS_IN_PROJECT": "0"}),
        ([], {"VIRTUAL_ENV": "../active"}),
        ([], {"CONDA_PREFIX": "../active", "CONDA_DEFAULT_ENV": "active"}),
        ([], {"CONDA_PREFIX": "../active", "CONDA_DEFAULT_ENV": "base"}),
        ([], {"VIRTUAL_ENV": "../active", "CONDA_DEFAULT_ENV": "base"}),
        ([f"env use {sys.executable}"], {"VIRTUAL_ENV": "../active"}),
    ],
)
def test_poetry(project, active, monkeypatch, commands, variables):
    require("poetry")
    text = PROJECT.format("My_App.x") + "[tool.poetry]\npackage-mode = false\n"
    (project / "pyproject.toml").write_text(text)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).resolve().parent}:{os.environ['PATH']}")
    for command in commands:
        output_of("poetry", *command.split())
    os.environ.update(
        {name: value.replace("../active", active) for name, value in variables.items()}
    )
    monkeypatch.chdir(project / "src/deep")

    prefix = prefix_under("poetry", "run")
    prefix.with_name(f"{prefix.name.rpartition('-py')[0]}-py3.99").mkdir()  # for another Python

    assert default_choice().prefix == prefix


@pytest.mark.tools
@pytest.mark.parametrize("is_detached", [False, True])
def test_pixi(project, active, monkeypatch, is_detached):
    require("pixi")
    channel = Channel(project.parent / "channel")
    (project / "pixi.toml").write_text(
        f'[workspace]\nchannels = ["{channel.url}"]\nplatforms = ["{Channel.SUBDIR}"]\n'
        '[dependencies]\npython = "*"\n[activation.env]\nDATA = "$CONDA_PREFIX/data"\n'
    )
    if is_detached:
        output_of("pixi", "config", "set", "--local", "detached-environments", Path.home())
    monkeypatch.setenv("CONDA_PREFIX", active)
    monkeypatch.chdir(project / "src/deep")
    expected = prefix_under("pixi", "run"), output_of("pixi", "run", "printenv", "DATA")

    default_choice().activate()

    assert (prefix_under(), os.environ["DATA"]) == expected


@pytest.mark.tools
@pytest.mark.parametrize("program", ["conda", "mamba", "micromamba"])
def test_conda(project, monkeypatch, program):
    require(program)
    channel = Channel(project.parent / "channel")
    channel.add("pip", "1", "2020-01-01", {"share/pip": b"-"})  # the tools add it to any Python
    settings = f"channels: [{channel.url}]\nenvs_dirs: [~/big]\npkgs_dirs: [~/pkgs]\n"
    settings += f"channel_alias: {project.parent.as_uri()}\n"
    (Path.home() / ".condarc").write_text(settings)
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(Path.home() / "root"))
    (project / "environment.yml").write_text(
        f"name: app\nchannels: [{channel.url}]\n"
        f"dependencies: [python={platform.python_version()}]\nvariables: {{DATA: ours}}\n"
    )
    with pytest.raises(UsageError, match="does not exist yet"):
        default_choice()
    output_of(program, "env", "create", "-y", "-f", "environment.yml")
    monkeypatch.chdir(project / "src/deep")
    prefix = prefix_under(program, "run", "-n", "app")
    assert find_interpreter("app").prefix == str(prefix)

    default_choice().activate()

    assert (prefix_under(), os.environ["DATA"]) == (prefix, "ours")
