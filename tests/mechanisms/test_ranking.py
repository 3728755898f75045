"""Which of two hypotheses comes first."""

import pytest

from envdoctor.evidence.log.reading import read_log
from envdoctor.mechanisms import known_failure, missing_library, ranking, shadowed_library
from envdoctor.mechanisms.abi_mismatch import foreign_build, framework, missing_symbol
from envdoctor.model.hypothesis import LOADER_SAID_SO, Hypothesis


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([known_failure.DECISIVE_WITHOUT_FILES], [LOADER_SAID_SO, framework.FRAMEWORK_LIBRARY]),
        ([LOADER_SAID_SO, framework.FRAMEWORK_LIBRARY], [LOADER_SAID_SO]),
        ([foreign_build.FOREIGN_FILE], [LOADER_SAID_SO]),
        ([LOADER_SAID_SO], [missing_library.HELPER_DEFINES_IT]),
        ([known_failure.DECISIVE_MESSAGE], [shadowed_library.VERSION_NOT_FOUND]),
        ([missing_symbol.OWNER_FOUND], [known_failure.KNOWN_MESSAGE]),
        ([known_failure.KNOWN_MESSAGE], [missing_symbol.SYMBOL_MISSING]),
    ],
)
def test_the_order_does_not_depend_on_which_was_detected_first(monkeypatch, first, second):
    mechanism = missing_library.MECHANISM
    found = [Hypothesis(mechanism, None, tuple(signs)) for signs in (second, first)]
    monkeypatch.setattr(ranking, "DETECTORS", [lambda evidence: found])

    assert ranking.rank(read_log(["nothing known"])) == found[::-1]
