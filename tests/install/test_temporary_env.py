"""A temporary environment imports what the real one does."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from envdoctor.environment.interpreter import find_interpreter
from envdoctor.environment.venvs import python_of
from envdoctor.install.temporary_env import Assembler
from envdoctor.scratch import temporary_folder

EXTENDS = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"
PROBE = """
import importlib
for name in "p", "p.a", "p.b", "p.q.a", "p.q.b":
    try:
        print(name, getattr(importlib.import_module(name), "site", "parts"))
    except ImportError:
        pass
"""


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("p/a.py", "p/a.py p/b.py", "p parts, p.a 1, p.b 2"),
        ("p/q/a.py", "p/q/b.py", "p parts, p.q.a 1, p.q.b 2"),
        ("p/__init__.py p/a.py", "p/b.py", "p 1, p.a 1"),
        ("p/a.py", "p/__init__.py p/b.py", "p 2, p.b 2"),
        ("p/__init__.py+ p/a.py", "p/__init__.py+ p/b.py", "p 1, p.a 1, p.b 2"),
        ("p.py", "p/__init__.py", "p 1"),
        ("p/a.py", "p.py", "p 2"),
    ],
)
def test_two_site_folders_become_one(site, first, second, expected):
    """A `+` marks a package that extends its own path."""
    other = site.root / "second/site-packages"
    (site.packages / "second.pth").write_text(os.path.relpath(other, site.packages))
    for number, (folder, names) in enumerate([(site.packages, first), (other, second)], 1):
        for name in names.split():
            (file := folder / name.rstrip("+")).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"site = {number}\n" + EXTENDS * name.endswith("+"))
    (folder := site.root / "assembled").mkdir()

    prefix = Assembler(find_interpreter(site.python), folder).assemble([], [])

    for python in (site.python, python_of(prefix)):
        printed = subprocess.check_output([python, "-c", PROBE], text=True, timeout=60)
        assert ", ".join(printed.splitlines()) == expected


def test_a_site_folder_inside_a_package_stays_where_it_is(site):
    inner = site.packages / "prefix/lib/site-packages"
    inner.mkdir(parents=True)
    (inner / "nested.py").write_text("")
    (site.packages / "prefix.pth").write_text("prefix/lib/site-packages\n")
    (folder := site.root / "assembled").mkdir()

    prefix = Assembler(find_interpreter(site.python), folder).assemble([], [])

    code = "import nested; print(nested.__file__)"
    printed = subprocess.check_output([python_of(prefix), "-c", code], text=True, timeout=60)
    assert printed.startswith(str(prefix)) and "/prefix/lib/site-packages/" in printed


def test_no_environment_is_made_where_libraries_cannot_load(tmp_path, monkeypatch):
    def mount_noexec(top):
        def statvfs(path):
            return SimpleNamespace(f_flag=os.ST_NOEXEC if path.is_relative_to(top) else 0)

        monkeypatch.setattr(os, "statvfs", statvfs)

    monkeypatch.setenv("TMPDIR", str(tmp_path))

    mount_noexec(tmp_path)
    with temporary_folder(near=str(tmp_path)) as folder:
        assert not folder.is_relative_to(tmp_path)

    mount_noexec("/")
    with pytest.raises(OSError, match="mounted noexec"), temporary_folder(near=str(tmp_path)):
        pass
