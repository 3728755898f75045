import re

import pytest

from envdoctor.config import find_config
from envdoctor.errors import UsageError


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("stepz = []", "stepz"),
        ("steps = 'torch'", "steps"),
        ("timeout = -1", "timeout"),
        ("fail-on = 'always'", "fail-on"),
        ("ignore = [{id = 'x'}]", "reason"),
        ("steps = [", "not valid TOML"),
    ],
)
def test_a_wrong_key_or_type_is_named(tmp_path, monkeypatch, text, named):
    (tmp_path / "pyproject.toml").write_text(f"[tool.envdoctor]\n{text}\n")
    monkeypatch.chdir(tmp_path)

    with pytest.raises(UsageError, match=re.escape(named)):
        find_config()


def test_the_nearest_pyproject_above_counts(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text("[tool.envdoctor]\ntimeout = 5\n")
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")

    assert find_config().timeout == 5
