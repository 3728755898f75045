import ast
from pathlib import Path

import numpy
import pytest

from envdoctor.commands.gym import factories
from tests.support import after, findings

pytestmark = pytest.mark.slow


@pytest.fixture
def corridor(site):
    site.fixture("env-contract")
    for folder in Path(numpy.__file__).parent.parent.glob("numpy*"):
        (site.packages / folder.name).symlink_to(folder)
    return lambda factory: site.report("gym", f"corridor:{factory}")


def test_a_sound_environment_is_clean(corridor):
    report = corridor("Sound")

    assert (report["verdict"], report["findings"]) == ("clean", [])


@pytest.mark.parametrize(
    ("factory", "name", "words"),
    [
        ("shared", "env-contract:same-object", "same environment"),
        ("WholeNumbers", "env-contract:observation", "int64 with shape (1,)"),
    ],
)
def test_a_broken_contract_is_found_with_its_fix(site, corridor, factory, name, words):
    report = corridor(factory)

    (finding,) = findings(report)
    assert (report["verdict"], finding["id"]) == ("broken", name)
    assert words in finding["cause"] and finding["remedies"]
    assert site.shell(finding["reproducer"]) != 0


@pytest.mark.parametrize("factory", ["ClosesOnce", "FailsAtExit"])
def test_a_close_that_fails_is_a_teardown_warning(corridor, factory):
    report = corridor(factory)

    assert report["verdict"] == "clean"
    assert [finding["mechanism"] for finding in report["findings"]] == ["teardown"]


def test_an_engine_that_dies_is_reported(corridor):
    assert [f["mechanism"] for f in findings(corridor("LosesEngine"))] == ["child-crash"]


def test_it_is_made_before_and_after_the_frameworks(site, corridor):
    site.module("torch", after("corridor"))

    report = corridor("Sound")

    assert report["verdict"] == "conflict"
    assert report["safe_order"][0] == "import torch"


@pytest.mark.parametrize("spec", ["corridor:Missing", "nowhere:make", "CartPole-v1", "two words"])
def test_an_unknown_environment_is_wrong_usage(site, corridor, spec):
    done = site.envdoctor("gym", "--python", site.python, spec)

    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


REAL = """
import gymnasium, numpy
from gymnasium.spaces import *
from gymnasium.vector import SyncVectorEnv

class Fixed(gymnasium.Env):
    action_space = Discrete(2)
    def __init__(self, space=Discrete(2), value=0):
        self.observation_space, self.value = space, value
    def reset(self, seed=None, options=None):
        return self.value, {}
    def step(self, action):
        return self.value, 0.0, False, False, {}

def array(dtype, *values):
    return numpy.array(values or (0, 1), dtype)
"""


@pytest.fixture
def real(site):
    """An environment with the real gymnasium."""
    for name in ("gymnasium", "numpy", "cloudpickle", "farama_notifications", "typing_extensions"):
        for place in Path(numpy.__file__).parent.parent.glob(f"{name}*"):
            (site.packages / place.name).symlink_to(place)

    def check(expression):
        site.module("mine", f"{REAL}\nmake = lambda: {expression}")
        return site.report("gym", "--no-exercise", "mine:make")

    return check


@pytest.mark.parametrize(
    ("space", "value", "is_sound"),
    [
        ("MultiBinary(2)", "array('int64')", True),
        ("MultiDiscrete([2, 2])", "array('int32')", True),
        ("Box(0, 1, (2,), 'float64')", "array('float32')", True),
        ("Box(0, 1, (2,))", "[0.5, 7.0]", True),
        ("Box(0, 1, (2,))", "array('float64')", False),
        ("Box(0, 1, (2,))", "array('uint8')", False),
        ("Box(0, 1, (3,))", "array('float32')", False),
        ("Dict(a=MultiBinary(2))", "{'a': array('int8', 0, 2)}", False),
    ],
)
def test_observations_are_judged_by_gymnasiums_rules(real, space, value, is_sound):
    ids = [each["id"] for each in real(f"Fixed({space}, {value})")["findings"]]

    assert ids == ([] if is_sound else ["env-contract:observation"])


@pytest.mark.parametrize(
    ("expression", "ids"),
    [
        ("gymnasium.make_vec('CartPole-v1', 3)", []),
        ("gymnasium.make_vec('CartPole-v1', 3, 'sync')", []),
        ("SyncVectorEnv([lambda env=Fixed(): env] * 2)", ["env-contract:same-object"]),
    ],
)
def test_a_vector_environment_is_checked_too(real, expression, ids):
    assert [each["id"] for each in real(expression)["findings"]] == ids


@pytest.mark.parametrize("name", ["Plugged-v0", "Plugged"])
def test_an_id_is_found_in_whichever_plugin_registers_it(site, real, name):
    site.native("broken", "raise ImportError", requires=["gymnasium"])
    register = f"{REAL}\ngymnasium.register('Plugged-v0', Fixed)"
    site.native("plugin", register, requires=["Gymnasium>=1; extra == 'gym'"])

    report = site.report("gym", name)

    assert report["verdict"] == "clean"
    assert report["steps"][0].startswith("import gymnasium, plugin;")


@pytest.mark.parametrize("name", factories.CHECKS)
def test_a_check_needs_nothing_of_ours_and_no_new_python(name):
    tree = ast.parse(factories.CHECKS[name], feature_version=(3, 6))

    assert "envdoctor" not in ast.unparse(tree)
