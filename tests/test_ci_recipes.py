"""The recipes in docs/ci.md, as they are printed there."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.support import ROOT, require

PAGE = (ROOT / "docs/ci.md").read_text()
GIT = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid")


def recipe(heading):
    return re.search(rf"(?s)\n## {heading}\n.*?```\w+\n(.*?)```", PAGE)[1]


def sh(site, *argv):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(argv, timeout=300, **streams, **site.options())
    return done.returncode, done.stdout


def must(site, *argv):
    status, output = sh(site, *argv)
    assert status == 0, output
    return output


@pytest.fixture
def clone(site):
    """A repository with the working tree's envdoctor, tagged `tested`."""
    folder = site.root / "clone"
    shutil.copytree(ROOT / "envdoctor", folder / "envdoctor")
    for name in ("pyproject.toml", "README.md", ".gitignore", ".pre-commit-hooks.yaml"):
        shutil.copy(ROOT / name, folder)
    for words in ("init", "add .", "commit -m All", "tag tested"):
        must(site, *GIT, "-C", folder, *words.split())
    return folder.as_uri()


@pytest.mark.tools
@pytest.mark.parametrize("heading", ["GitHub Actions", "Before a release"])
def test_actionlint_accepts_the_github_recipes(site, heading):
    workflow = recipe(heading)
    if isinstance(steps := yaml.safe_load(workflow), list):
        job = {"runs-on": "ubuntu-latest", "steps": steps}
        workflow = yaml.safe_dump({"on": "push", "jobs": {"release": job}})

    assert sh(site, require("actionlint"), site.write("workflow.yml", workflow)) == (0, "")


@pytest.mark.wheels
@pytest.mark.parametrize("is_broken", [False, True])
def test_the_dockerfile_fails_only_on_a_broken_environment(site, clone, is_broken):
    maker = site.another("maker")
    maker.variables = {}  # packing a wheel would cut pip off from envdoctor's own dependencies
    maker.clash()
    wheels = [maker.wheel(name, "1.0") for name in ("alpha", "beta")[: 1 + is_broken]]
    site.write("requirements.txt", "\n".join(wheels))
    must(site, site.python, "-m", "ensurepip", "--default-pip")
    site.variables["PATH"] = f"{os.path.dirname(site.python)}:{os.environ['PATH']}"
    site.variables["ENVDOCTOR_URL"] = clone
    install, scan = re.findall(r"(?m)^RUN (.*)", recipe("Docker").replace("\\\n", ""))
    must(site, "/bin/sh", "-c", install)

    status, output = sh(site, "/bin/sh", "-c", scan)

    assert (status, "beta crashes after alpha" in output) == (is_broken, is_broken), output
    if is_broken:  # Docker would throw the failed layer away
        shutil.rmtree(*site.temporary.iterdir())


@pytest.mark.wheels
def test_the_hook_examines_the_projects_environment(site, clone):
    settings = recipe("pre-commit").replace("ENVDOCTOR_URL", clone).replace("REVISION", "tested")
    site.write(".pre-commit-config.yaml", f"{settings}        verbose: true\n")
    (site.work / ".venv").symlink_to(site.root / "env")
    site.variables |= {"VIRTUAL_ENV": "", "CONDA_PREFIX": ""}
    site.variables["PATH"] = os.defpath
    site.variables["PRE_COMMIT_HOME"] = str(site.root / "hooks")
    site.native("gamma")
    must(site, *GIT, "init")
    must(site, sys.executable, "-m", "pre_commit", "install")

    def commit(file, text):
        site.write(file, text)
        must(site, *GIT, "add", file, ".pre-commit-config.yaml")
        return sh(site, *GIT, "commit", "-m", "Change")

    status, output = commit("requirements.txt", "gamma\n")
    assert status == 0 and "using .venv, the environment of the project" in output, output
    assert "from the cache" in commit("requirements.txt", "gamma>=1\n")[1]

    activated = site.another("activated")
    activated.clash()
    site.variables["VIRTUAL_ENV"] = str(site.root / "activated")
    site.variables["PATH"] = f"{site.root}/activated/bin:{os.defpath}"
    assert commit("notes.txt", "")[0] == 0
    status, output = commit("requirements.txt", "alpha\nbeta\n")
    assert status == 1 and "beta crashes after alpha" in output, output
