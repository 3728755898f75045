"""A release goes into requirements.txt or pyproject.toml, and every other byte stays."""

import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.install.managers.pip import Pip
from envdoctor.model.change import Install

INSTALLED = Installed(find_interpreter(sys.executable))
NEW = Install.of_releases(["my-arrays==1.1"], ["helper==2"])
OTHERS = ["", "# my-arrays==9", "frames==1.0  # caf\u00e9", "my-arrays-extra<3", "--pre"]


def edited(files, install=NEW):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, data in files.items():
            Path(name).write_bytes(data)
        edits = Pip(INSTALLED).edits(install, "why")
        return files | {Path(edit.path).name: edit.after for edit in edits}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("My_Arrays>=2,<3", "My_Arrays==1.1"),
        (
            "my-arrays [fast] == 2.0 ; os_name == 'posix'",
            "my-arrays [fast]==1.1 ; os_name == 'posix'",
        ),
        ("  my.arrays  # any will do", "  my.arrays==1.1  # any will do"),
    ],
)
@settings(max_examples=15)
@given(
    above=st.lists(st.sampled_from(OTHERS), max_size=3),
    below=st.lists(st.sampled_from(OTHERS), max_size=3),
    end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_only_its_own_line_changes(old, new, above, below, end, encoding):
    def file(*rows):
        return {
            "requirements.txt": "".join(r + end for r in (*above, *rows, *below)).encode(encoding)
        }

    assert edited(file(old)) == file(f"{old[: -len(old.lstrip())]}# why", new)


def test_one_that_is_not_listed_is_added_but_not_what_it_brings():
    assert edited({"requirements.txt": b"frames"}) == {
        "requirements.txt": b"frames\n# why\nmy-arrays==1.1\n"
    }


def test_it_is_changed_in_the_file_that_lists_it():
    files = {"requirements.txt": b"-r base.txt\n", "base.txt": b"my-arrays\n"}

    assert edited(files) == files | {"base.txt": b"# why\nmy-arrays==1.1\n"}


def test_one_that_is_removed_stays_as_a_comment():
    removal = Install.of_releases([], remove=["frames"])

    assert edited({"requirements.txt": b"frames==1\n"}, removal) == {
        "requirements.txt": b"# why\n# frames==1\n"
    }


def pyproject(lists, end="\n", encoding="utf-8"):
    text = f'# ours\n[project]\nname = "lab"\n{lists}\n\n[tool.other]\nkey   = 1\n'
    return {"pyproject.toml": text.replace("\n", end).encode(encoding)}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('dependencies = ["rich"]', '# why\ndependencies = ["rich", "click==1.1"]'),
        (
            'dependencies = [\n  "rich",  # colours\n]',
            'dependencies = [\n  "rich",  # colours\n  # why\n  "click==1.1",\n]',
        ),
        (
            'dependencies = [\n  "Click[x]>=2",  # options\n  "rich",\n]',
            'dependencies = [\n  # why\n  "Click[x]==1.1",  # options\n  "rich",\n]',
        ),
        (
            'dependencies = ["rich"]\n[project.optional-dependencies]\n'
            'old = ["click<1"]\nnew = ["click>2"]',
            'dependencies = ["rich"]\n[project.optional-dependencies]\n'
            'old = ["click<1"]\n# why\nnew = ["click==1.1"]',
        ),
    ],
)
def test_a_pyproject_gets_the_pin_in_its_own_layout(old, new, end, encoding):
    install = Install.of_releases(["click==1.1"], ["helper==2"])

    assert edited(pyproject(old, end, encoding), install) == pyproject(new, end, encoding)


def test_beside_a_requirements_file_a_pyproject_changes_only_where_it_forbids_the_release():
    files = pyproject('dependencies = ["click>=1", "rich>=2"]') | {"requirements.txt": b"click\n"}

    after = edited(files, Install.of_releases(["click==1.1", "rich==1.0"]))

    assert after["pyproject.toml"].count(b'["click>=1", "rich==1.0"]') == 1


@pytest.mark.parametrize(
    "files",
    [
        pyproject('dependencies = ["click>=2"]') | {"poetry.lock": b""},
        pyproject('dependencies = ["click>=2", "not-installed-here"]'),
        pyproject('dynamic = ["dependencies"]'),
        pyproject("dependencies = [what"),
    ],
    ids=["locked", "of another environment", "dynamic", "damaged"],
)
def test_a_pyproject_that_is_not_pips_list_for_this_environment_is_left_alone(files):
    assert edited(files, Install.of_releases(["click==1.1"])) == files
