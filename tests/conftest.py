import compileall
import os
import resource

import pytest
from hypothesis import HealthCheck, settings

from envdoctor.environment.variables import shown
from fixtures import build
from tests.support import PROCESSOR_SETTINGS, ROOT, Site

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs every tool, so a skip there is a fault."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True, scope="session")
def _no_settings_of_the_machine():
    """A report would print them, also one that a module's own fixture makes."""
    for name in shown(os.environ).keys() - PROCESSOR_SETTINGS.keys():
        del os.environ[name]


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "FORCE_COLOR", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def site(tmp_path):
    """An empty environment. No process or temporary file may outlive the test that uses it."""
    made = Site(tmp_path, build.make_environment(tmp_path / "env"))
    yield made
    made.assert_nothing_left()


def pytest_configure(config):
    """Under PYTHONDONTWRITEBYTECODE each of a thousand processes would compile the source anew."""
    compileall.compile_dir(ROOT / "envdoctor", quiet=1)
