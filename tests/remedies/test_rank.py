import itertools

import pytest

from envdoctor.model.candidate import Candidate, Status
from envdoctor.model.change import (
    ImportFirst,
    Install,
    Isolate,
    LoadFirst,
    Means,
    Pin,
    Reorder,
    Rule,
    SetVariable,
)
from envdoctor.model.hypothesis import Advice, Concern
from envdoctor.remedies.rank import ranked

ORDER = Reorder((), Rule("import b", "import a"))
PRELOAD = LoadFirst("/lib/a.so", "a.so", Means.LD_PRELOAD)
RELEASE = Pin(Install("install a==2", ("a==2",)), (), ())


def verified(change, **more):
    return Candidate((change,), Status.VERIFIED_ON_STEPS, **more)


@pytest.mark.parametrize(
    ("is_mismatch", "best_first"),
    [
        (
            False,
            [verified(c) for c in (ORDER, SetVariable("A", None), PRELOAD, RELEASE, Isolate(()))],
        ),
        (False, [verified(PRELOAD), verified(ORDER, clash_left=Concern.DISPLACED)]),
        (
            False,
            [verified(ImportFirst("b")), verified(Reorder((), Rule("import b._c", "import a")))],
        ),
        (False, [Candidate((PRELOAD,), Status.VERIFIED_ON_COMMAND), verified(ORDER)]),
        (True, [verified(RELEASE), verified(SetVariable("A", None))]),
        (
            True,
            [verified(PRELOAD), Candidate((RELEASE.install,)), Candidate((ORDER,), Status.FAILED)],
        ),
    ],
)
def test_the_ranking_does_not_depend_on_the_order_of_arrival(is_mismatch, best_first):
    for arrival in itertools.permutations(best_first):
        assert ranked(arrival, is_mismatch) == best_first


def test_what_is_untried_keeps_the_mechanism_s_order():
    untried = [Candidate(advice=Advice("ask the admin")), Candidate((RELEASE.install,))]

    assert [ranked(order, True) for order in (untried, untried[::-1])] == [untried, untried[::-1]]
