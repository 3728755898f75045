"""A pasted log as evidence."""

from dataclasses import replace

from envdoctor.environment.variables import probe_environment
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files
from envdoctor.evidence.log.context import packages_in, system_of
from envdoctor.evidence.log.crashes import read_crash
from envdoctor.evidence.log.tracebacks import read_tracebacks
from envdoctor.model.trial import Run


def read_log(rows: list[str]) -> Evidence:
    """Return the evidence in a log.

    With no crash and no exception the outcome is "exit", though it may have been a pass.
    """
    crash, tracebacks = read_crash(rows), read_tracebacks(rows)
    run = Run((), "exit", output="\n".join(rows))
    if crash:
        run = replace(run, outcome="signal", signal=crash.signal)
    # Where the process died of a signal, an exception further up was one that it survived.
    if tracebacks.fatal and (not crash or crash.child):
        run = replace(run, outcome="exception", exception=tracebacks.fatal)
    return Evidence(
        run,
        Files(),
        variables=probe_environment(),
        crash=crash,
        alone=True,
        at_shutdown=tuple(tracebacks.ignored),
        kept_working=tracebacks.kept_working,
        imports=packages_in(rows),
        system=system_of(run.output),
    )
