from pathlib import Path

import numpy
import pytest

from tests.support import after, findings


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
