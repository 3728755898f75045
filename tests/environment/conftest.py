import os

import pytest

OF_THE_TOOLS = ("CONDA", "MAMBA", "PIXI", "POETRY", "UV_", "VIRTUAL_ENV", "XDG_CONFIG", "XDG_DATA")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder, in a shell with a new home and nothing activated."""
    before = dict(os.environ)
    for name in before:
        if name.startswith(OF_THE_TOOLS):
            monkeypatch.delenv(name)
    for folder in ("home", "project/src/deep"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "project")
    yield tmp_path / "project"
    os.environ.clear()  # an activation has changed it
    os.environ.update(before)
