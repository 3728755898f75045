import json

import pytest

from tests.support import after, findings


@pytest.fixture
def packages(site):
    for name in ("first", "second", "third"):
        site.native(name)
    return site


def test_a_script_is_followed_in_its_own_order_and_never_run(packages):
    packages.write(
        "app/tools/__init__.py", "from . import inner\nif __name__ == '__main__': import absent"
    )
    packages.write("app/tools/inner.py", "import third")
    script = packages.write(
        "app/train.py",
        """
        import os, typing
        os.environ["MUJOCO_GL"] = "egl"
        def later():
            import first
        import tools
        from second import _native
        if typing.TYPE_CHECKING:
            import absent
        try:
            import optional
        except ImportError:
            pass
        open("ran", "w")
        """,
    )

    report = packages.scan("--from", script)

    assert report["steps"] == ["import third", "import second._native", "import first"]
    assert report["environment"]["variables"]["MUJOCO_GL"] == "egl"
    assert report["notices"][-1].startswith(
        f"As inferred from its source, the order of the imports in {script} passes, but the real"
    )
    assert not (packages.work / "ran").exists()


def test_it_says_when_the_script_s_own_order_fails(site):
    site.module("a")
    site.module("b", after("a"))

    report = site.scan("--from", site.write("train.py", "\ufeffimport a\r\nimport b\r\n"))

    assert findings(report) and report["notices"][-1].endswith("train.py fails.")


def test_a_notebook_with_magics(packages):
    cells = [
        ("markdown", "import absent"),
        ("code", "%matplotlib inline\n!pip install x\nimport second"),
        ("code", "%%bash\nimport absent"),
        ("code", ["%%time\n", "import first\n", "first?"]),
    ]
    notebook = json.dumps({"cells": [{"cell_type": kind, "source": text} for kind, text in cells]})

    report = packages.scan("--from", packages.write("Notes.IPYNB", notebook))

    assert report["steps"] == ["import second", "import first"]


def test_a_requirements_file_as_people_write_it(packages):
    packages.write("base.txt", "Third==1.0 \\\r\n  --hash=sha256:00\r\n-r requirements.txt\r\n")
    text = (
        "\ufeff# pinned\r\n\r\n--index-url x\r\nFIRST[gpu] >= 1  # why\r\n-r base.txt\r\nabsent; "
        "python_version < '3'\r\n"
    )

    report = packages.scan("--from", packages.write("requirements.txt", text))

    assert report["steps"] == ["import first", "import third"]


def test_a_project_s_dependencies(packages):
    file = packages.write("other/pyproject.toml", '[project]\ndependencies = ["second>=1"]')

    assert packages.scan("--from", file)["steps"] == ["import second"]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.py", "import secnod", "did you mean second?"),
        ("a.py", "def (", "line 1 is not valid Python"),
        ("a.ipynb", "{}", "not a Jupyter notebook"),
        ("a.txt", "our packages:", "is not a requirement"),
        ("a.csv", "", "cannot scan from"),
    ],
)
def test_a_file_that_cannot_be_used_names_the_cause(packages, name, text, words):
    done = packages.envdoctor(
        "scan", "--python", packages.python, "--from", packages.write(name, text)
    )

    assert done.returncode == 2 and words in done.stderr


def test_a_script_s_own_settings_calls_and_guards_count(site):
    site.module("picky", "import os; assert os.environ['MODE'] == 'safe'")
    site.module("optional", "raise ImportError('libx.so: cannot open shared object file')")
    site.module("last")
    site.write("lib/helper.py", "import picky")
    script = """
        import os, sys
        os.environ["MODE"] = "safe"
        sys.path.insert(0, "lib")
        def setup(): import helper
        setup()
        try: import optional
        except ImportError: pass
        import last
    """

    report = site.scan("--from", site.write("train.py", script))

    assert (report["verdict"], report["steps"]) == ("clean", ["import picky", "import last"])
