"""`envdoctor scan`."""

import contextlib

from envdoctor.errors import Stopped
from envdoctor.pipeline.bench import Bench
from envdoctor.pipeline.choose import Selection, choose
from envdoctor.pipeline.errors import error_findings
from envdoctor.pipeline.lab import Lab
from envdoctor.pipeline.risks import risk_findings
from envdoctor.pipeline.study import Study
from envdoctor.pipeline.summary import build_report
from envdoctor.report.record import Report


def scan(bench: Bench) -> Report:
    lab, selection = Lab(bench), Selection(())
    with contextlib.suppress(Stopped):
        selection = choose(bench, lab)
    bench.touched.update(map(str, selection.files))
    return examine(selection, bench, lab)


def examine(selection: Selection, bench: Bench, lab: Lab) -> Report:
    """Search the orders, find the causes, try the remedies, and report. All commands come here."""
    notices: list[str] = []
    with contextlib.ExitStack() as cleanup:
        study = Study(bench, lab, selection, cleanup)
        study.search()
        errors = error_findings(study, notices)
    return build_report(study, [*errors, *risk_findings(study, errors)], notices)
