import platform

import pytest
from packaging.markers import Marker

from envdoctor.environment.distributions import holds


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
