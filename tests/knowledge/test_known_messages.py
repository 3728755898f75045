"""Every row of the table of known failures, against its own sample and its near miss."""

import shlex

import pytest

from envdoctor.commands.explain.accounts import Account, settle_outcome
from envdoctor.commands.explain.report import report_on
from envdoctor.config import Config
from envdoctor.evidence.log.clean import clean
from envdoctor.evidence.log.reading import read_log
from envdoctor.knowledge.known_messages import known_failures

ROWS = pytest.mark.parametrize("row", known_failures(), ids=lambda row: row.id)


def read(log):
    return settle_outcome(read_log(clean(log)))


def matching(log):
    return [match.row for match in read(log).known]


@ROWS
def test_the_sample_matches_and_the_near_miss_does_not(row):
    assert row in matching(row.sample)
    assert row not in matching(row.near_miss)


@ROWS
def test_the_sample_is_explained_with_a_fix_and_a_way_to_confirm_it(row):
    evidence = read(row.sample)

    finding = report_on([Account(evidence, ["log"])], Config()).findings[0]

    assert finding.mechanism == row.mechanism and finding.remedies
    (match,) = (each for each in evidence.known if each.row is row)
    assert match.fill(row.cause).lower() in finding.cause.lower()
    assert bool(finding.next_command) == (evidence.system == "Linux")
    for command in (line for remedy in finding.remedies for line in remedy.shell):
        assert shlex.split(command) and "the package" not in command


@ROWS
def test_it_has_a_source_and_offers_nothing_that_only_hides_the_symptom(row):
    assert row.source.startswith("https://")
    for masking in ("KMP_DUPLICATE_LIB_OK", "MKL_SERVICE_FORCE_INTEL", "MALLOC_CHECK_", "tcmalloc"):
        assert masking not in str(row.fix)
