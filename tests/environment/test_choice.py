"""Which environment is chosen. test_choice_of_tools.py holds these rules against the real tools."""

import json
import os
import sys
from pathlib import Path

import pytest

from envdoctor.environment.choice import choose_python, default_choice
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.errors import UsageError
from fixtures import build
from tests.support import SEGFAULT, checked

UV = {"pyproject.toml": '[project]\nname = "app"\n', "uv.lock": ""}
POETRY = {"pyproject.toml": '[tool.poetry]\nname = "app"\n'}
PIXI = {"pixi.toml": "[workspace]\nchannels = []\n"}
CONDA = {"environment.yml": "\ufeff\r\nname: app  # ours\r\n\r\ndependencies:\r\n  - python\r\n"}
PROJECTS = {
    "uv": (UV, ".venv"),
    "poetry": (POETRY, ".venv"),
    "pixi": (PIXI, ".pixi/envs/default"),
    "pixi-pyproject": ({"pyproject.toml": "[tool.pixi.workspace]\n"}, ".pixi/envs/default"),
    "conda": (CONDA, "../home/.conda/envs/app"),
    "plain": ({}, ".venv"),
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def environment(folder, is_conda=False):
    folder = Path(os.path.normpath(folder))
    build.make_environment(folder)
    if is_conda or "envs" in folder.parts:
        (folder / "conda-meta").mkdir()
    return folder


def made(project, kind):
    files, place = PROJECTS[kind]
    write(project, files)
    return environment(project / place)


def refusal(call=default_choice, *arguments):
    with pytest.raises(UsageError) as raised:
        call(*arguments)
    return str(raised.value)


@pytest.mark.parametrize("kind", PROJECTS)
def test_a_project_is_found_from_a_subfolder_and_beats_condas_base(project, monkeypatch, kind):
    prefix = made(project, kind)
    monkeypatch.chdir(project / "src/deep")
    monkeypatch.setenv("CONDA_PREFIX", str(environment(project.parent / "base", is_conda=True)))
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "base")

    assert default_choice().prefix == prefix


@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", "CONDA_PREFIX"])
@pytest.mark.parametrize("kind", PROJECTS)
def test_only_uv_and_pixi_ignore_an_active_environment(project, monkeypatch, kind, variable):
    prefix, active = made(project, kind), environment(project.parent / "active")
    monkeypatch.setenv(variable, str(active))

    assert default_choice().prefix == (prefix if kind.startswith(("uv", "pixi")) else active)


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (UV, "uv sync"),
        (POETRY, "poetry install"),
        (PIXI, "pixi install"),
        (CONDA, "conda env create -f environment.yml"),
    ],
)
def test_a_missing_environment_gets_its_tools_command(project, files, command):
    write(project, files)
    before = list(project.parent.rglob("*"))

    assert refusal().endswith(f"does not exist yet; run `{command}`")
    assert list(project.parent.rglob("*")) == before


def test_an_active_environment_stands_in_for_a_missing_one(project, monkeypatch):
    write(project, UV)
    monkeypatch.setenv("VIRTUAL_ENV", str(environment(project / "mine")))

    assert default_choice().in_words == (
        "envdoctor: using mine, the active environment, as the uv project has none yet "
        "(run `uv sync`)"
    )


def test_an_environment_whose_python_is_gone(project):
    for python in made(project, "uv").glob("bin/python*"):
        python.unlink()

    assert refusal().endswith("has no Python; run `uv sync`")


def test_of_several_tools_the_one_with_an_environment_counts(project):
    write(project, UV | PIXI)
    prefix = made(project, "conda")

    assert default_choice().prefix == prefix


@pytest.mark.parametrize(
    ("head", "place"),
    [
        ("prefix: ./here", "here"),
        ("name: null\nprefix: ~/there", "../home/there"),
        ("name: app\nprefix: /home/author/envs/app", "../home/micromamba/envs/app"),
        ("name: 1.10", "../home/miniforge3/envs/1.10"),
        ("", "env"),
    ],
)
def test_where_an_environment_yml_leads(project, head, place):
    write(project, {"environment.yaml": f"{head}\ndependencies: [python]\n"})
    prefix = environment(project / place, is_conda=True)

    assert default_choice().prefix == prefix


def test_a_damaged_environment_yml_matters_only_if_it_is_needed(project):
    write(project, {"environment.yml": "name: [app\n"})
    assert "not valid YAML" in refusal()

    prefix = made(project, "plain")
    assert default_choice().prefix == prefix


@pytest.mark.parametrize("border", ["repository", "home", "shared"])
def test_the_search_stops_at(project, monkeypatch, border):
    made(project, "plain")
    monkeypatch.chdir(project / "src/deep")
    if border == "repository":
        (project / "src/.git").mkdir()
    elif border == "home":
        monkeypatch.setenv("HOME", str(project))
    else:
        project.chmod(0o1777)

    assert default_choice().reason == "the first python3 on PATH"


@pytest.mark.parametrize("marker", ["pipx_metadata.json", "uv-receipt.toml", ".install_state_v2"])
def test_the_environment_that_holds_envdoctor_is_passed_over(project, monkeypatch, marker):
    private, users = environment(project / "private"), environment(project / "users")
    (private / marker).touch()
    monkeypatch.setattr(sys, "prefix", str(private))
    monkeypatch.setenv("VIRTUAL_ENV", str(private))
    monkeypatch.setenv("PATH", f"{private}/bin:{users}/bin")
    made(project, "plain")

    assert default_choice().prefix == users


@pytest.mark.parametrize(
    ("files", "variables", "place"),
    [
        ({".conda/environments.txt": "/gone/test\r\n\r\n{home}/odd/test\r\n"}, {}, "odd/test"),
        ({".condarc": "envs_dirs:\r\n  - ~/big\r\n"}, {}, "big/test"),
        ({".mambarc": "root_prefix: $HOME/m\n"}, {}, "m/envs/test"),
        ({}, {"CONDA_ENVS_PATH": "/gone:{home}/big"}, "big/test"),
        ({}, {"CONDA_EXE": "{home}/c/bin/conda"}, "c/envs/test"),
        ({}, {"MAMBA_ROOT_PREFIX": "{home}/m"}, "m/envs/test"),
        ({}, {}, ".local/share/mamba/envs/test"),
    ],
)
def test_a_conda_name_beats_a_program_and_a_folder(project, monkeypatch, files, variables, place):
    home = Path.home()
    write(home, {name: text.format(home=home) for name, text in files.items()})
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(home=home))
    prefix = environment(home / place, is_conda=True)
    (project / "test").mkdir()

    assert find_interpreter("test").path == f"{prefix}/bin/python"


def test_a_name_that_is_unknown_or_ambiguous(project):
    assert "nor a conda environment" in refusal(find_interpreter, "app")

    rows = [f"{environment(project / side / 'app', is_conda=True)}\n" for side in "ab"]
    write(Path.home(), {".conda/environments.txt": "".join(rows)})
    write(project, CONDA)
    assert "are all named app" in refusal(find_interpreter, "app")
    assert "is one of" in refusal()


@pytest.mark.parametrize(("given", "is_inert"), [("python3", False), (None, True)])
def test_nothing_is_activated_for_a_given_or_inert_python(project, given, is_inert):
    made(project, "conda")
    before, said = dict(os.environ), []

    choose_python(given, said.append, is_inert)

    assert (dict(os.environ), len(said)) == (before, given is None)


def test_a_scan_names_its_choice_on_stderr(project, site):
    write(site.work, UV)
    site.variables["UV_PROJECT_ENVIRONMENT"] = "../env"
    site.native("alpha")

    done = site.envdoctor("scan", "alpha", "--format", "json")

    assert checked(done.stdout)["verdict"] == "clean"
    assert done.stderr == f"envdoctor: using {site.root}/env, the environment of the uv project\n"


@pytest.mark.parametrize("command", ["run", "fix"])
def test_a_script_gets_what_activation_gives(project, site, command):
    prefix = made(site.work, "pixi")
    of_workspace = '[activation.env]\nA = "$PIXI_PROJECT_ROOT/a${UNSET:-}"\n'
    write(site.work, {"pixi.toml": PIXI["pixi.toml"] + of_workspace})
    write(prefix, {"conda-meta/state": '{"env_vars": {"B": "b"}}'})
    write(prefix, {"etc/conda/activate.d/c.sh": 'echo noise; export C="$CONDA_PREFIX/c"\n'})
    seen = site.root / "seen.json"
    site.write("train.py", f"import json, os\njson.dump(dict(os.environ), open('{seen}', 'w'))")

    done = site.envdoctor(command, "train.py")

    variables = json.loads(seen.read_text())
    assert done.returncode == 0 and "noise" not in done.stdout + done.stderr
    assert variables["PATH"].startswith(f"{prefix}/bin:")
    assert [variables[name] for name in "ABC"] == [f"{site.work}/a", "b", f"{prefix}/c"]


def test_run_leaves_stdout_and_a_json_report_whole(project, site):
    made(site.work, "plain")
    site.write("train.py", "import sys; print(sys.prefix, *sys.argv[1:]); sys.exit(0)")

    done = site.envdoctor("run", "--format", "json", "train.py", "--epochs", "3")

    assert done.stdout == f"{site.work}/.venv --epochs 3\n"
    assert checked(done.stderr)["verdict"] == "clean"


def test_run_suggests_a_fix_in_the_same_environment(project, site):
    write(site.work, UV)
    site.variables["UV_PROJECT_ENVIRONMENT"] = "../env"
    site.native("alpha", f"def work(): {SEGFAULT}")
    site.write("train.py", "import alpha; alpha.work()")

    assert "envdoctor fix train.py" in " ".join(site.envdoctor("run", "train.py").stderr.split())
