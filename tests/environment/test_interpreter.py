import ast
import sys

import pytest

from envdoctor.environment.interpreter import find_interpreter
from fixtures import build
from tests.support import ROOT


def test_the_default_is_the_active_environment_then_dot_venv_then_path(tmp_path, monkeypatch):
    for name in ("active", ".venv", "on-path", "private"):
        build.make_environment(tmp_path / name)
    (tmp_path / "private/pipx_metadata.json").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "private"))
    monkeypatch.setenv("PATH", f"{tmp_path}/private/bin:{tmp_path}/on-path/bin")
    monkeypatch.delenv("CONDA_PREFIX", raising=False)

    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
    assert find_interpreter(None).path == f"{tmp_path}/active/bin/python"
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "private"))
    assert find_interpreter(None).path == f"{tmp_path}/.venv/bin/python"
    (tmp_path / ".venv").rename(tmp_path / "gone")
    assert find_interpreter(None).path == f"{tmp_path}/on-path/bin/python3"
    assert find_interpreter("active").path == f"{tmp_path}/active/bin/python"


@pytest.mark.parametrize(
    "file",
    ["probe/in_target/driver.py", "probe/in_target/sitecustomize.py", "environment/inspector.py"],
)
def test_code_for_the_target_imports_only_built_in_modules(file):
    tree = ast.parse((ROOT / "envdoctor" / file).read_text(), feature_version=(3, 6))

    imported = {
        alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.Import)
        for alias in node.names
    }
    assert imported <= set(sys.builtin_module_names)
