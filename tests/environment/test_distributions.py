import json
import platform

import pytest
from packaging.markers import Marker

from envdoctor.environment.installed import holds
from envdoctor.environment.metadata import read_distribution
from fixtures import build


@pytest.mark.parametrize(
    ("marker", "expected"),
    [
        ('python_version < "3.8"', True),
        ('python_full_version >= "3.7.10"', False),
        ('extra == "gpu"', False),
        ('sys_platform == "darwin" and platform_release >= "20.0"', False),
        ('platform_release ~= "6"', False),
    ],
)
def test_a_marker_is_judged_for_the_examined_python(monkeypatch, marker, expected):
    monkeypatch.setattr(platform, "release", lambda: "6.1.0-18-cloud-amd64")  # which is no version

    assert holds(Marker(marker), "3.7.9") is expected


def test_an_origin_keeps_its_subdirectory_and_loses_its_password(tmp_path):
    build.add_distribution(tmp_path, "plugin")
    info = tmp_path / "plugin-1.0.dist-info"
    link = {
        "url": "https://me:secret@example.invalid/mono",
        "vcs_info": {"vcs": "git", "commit_id": "abc"},
        "subdirectory": "python/plugin",
    }
    (info / "direct_url.json").write_text(json.dumps(link))

    origin = read_distribution(info).origin

    assert origin == "git+https://example.invalid/mono@abc#subdirectory=python/plugin"
