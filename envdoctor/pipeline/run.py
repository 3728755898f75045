"""`envdoctor run`, after the program has ended."""

import os
import shutil
import signal
from dataclasses import replace as replace_field
from pathlib import Path

from msgspec.structs import replace

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.files import Files
from envdoctor.errors import UsageError
from envdoctor.logs.clean import clean
from envdoctor.logs.crashes import read_crash
from envdoctor.logs.tracebacks import read_tracebacks
from envdoctor.pipeline.bench import Bench
from envdoctor.pipeline.choose import Selection
from envdoctor.pipeline.crashed import crash_in_folder, with_logged_stack
from envdoctor.pipeline.findings import describe_library, ranked
from envdoctor.pipeline.lab import Lab
from envdoctor.pipeline.observed import empty_report, observed_findings, verdict_of
from envdoctor.pipeline.request import Request, Watcher
from envdoctor.pipeline.scan import examine
from envdoctor.pipeline.summary import describe_environment
from envdoctor.probe.journal import Interpreted, Printed
from envdoctor.probe.program import Program
from envdoctor.probe.records import Crash, Trial, signal_name
from envdoctor.probe.tracer import DENIED, FAULTS
from envdoctor.report.record import Finding, Report
from envdoctor.target.discovery import candidate_modules
from envdoctor.target.interpreter import Interpreter, find_interpreter
from envdoctor.target.script_imports import is_local, is_worth_scanning
from envdoctor.target.steps import MOST_STEPS, is_module_name, is_skipped
from envdoctor.target.variables import is_set_in_time, probe_environment


def diagnose_run(program: Program, request: Request, watcher: Watcher) -> Report:
    case = _case(program)
    ending = _ending(program)
    if case.trial.passed and not case.at_shutdown:
        if program.status:
            return empty_report(
                "run", "inconclusive", f"the program was stopped ({ending}); nothing crashed."
            )
        return empty_report("run", "clean", "the program finished, and nothing crashed.")
    started = program.journal.pythons.get(case.crash.pid if case.crash else program.pid)
    started = started or next(iter(program.journal.pythons.values()), None)
    replay = empty_report("run", "clean", "")
    if python := _interpreter(program, started):
        with Bench(python, request, watcher) as bench:
            case = replace_field(case, files=bench.files)
            replay = _replay(case, started, bench) or replace(
                replay, environment=describe_environment(bench, (), ())
            )
    findings = ranked(_merged(observed_findings(case), replay.findings), request.config.ignore)
    first = findings[0]
    notices = [f"Missing evidence: {DENIED}."] if case.crash and not program.was_traced else []
    if replay.steps and replay.verdict == "clean":
        notices.append("Its imports, replayed in the same order, all pass.")
    crashed = tuple(
        describe_library(path, case.files) for path in (case.crash.libraries if case.crash else ())
    )
    return replace(
        replay,
        command="run",
        verdict=verdict_of(findings),
        summary=replay.summary
        if first.reproducer and first.severity == "error"
        else f"{first.title}.",
        findings=findings,
        notices=(*replay.notices, *notices),
        libraries=tuple({each.path: each for each in (*crashed, *replay.libraries)}.values()),
    )


def _ending(program: Program) -> str:
    return signal_name(-program.status) if program.status < 0 else f"status {program.status}"


def _case(program: Program) -> Case:
    """The real run, as evidence."""
    printed, status = program.journal.printed, program.status
    # Under a shell or a launcher the Python that matters is not the process that we started.
    own = printed.get(program.pid) or next(
        (p for p in reversed(printed.values()) if p.ended), Printed()
    )
    rows = clean(own.ended or own.running)
    tracebacks = read_tracebacks(rows)
    raised = tracebacks.fatal if status else None
    crash = _crash(program, rows)
    was_asked_to_stop = (raised and raised.type == "KeyboardInterrupt") or (
        status < 0 and -status not in (*FAULTS, signal.SIGKILL)
    )
    has_failed = crash or (status and not was_asked_to_stop)
    trial = Trial(
        (),
        "ok" if not has_failed else "exception" if raised else "signal" if crash else "exit",
        status=status if status >= 0 else None,
        signal=crash.signal if crash else None,
        exception=raised if has_failed else None,
        out_of_memory=program.out_of_memory,
        output="\n".join(rows) if raised else "",
    )
    ignored = tuple(tracebacks.ignored) if own.ended and not status else ()
    return Case(
        trial,
        Files(),
        crash=crash,
        alone=True,
        at_shutdown=ignored,
        environment=probe_environment(),
    )


def _crash(program: Program, rows: list[str]) -> Crash | None:
    main_python = next(iter(program.journal.pythons), None)
    crashes = [replace_field(c, child=c.child and c.pid != main_python) for c in program.crashes]
    if crashes:
        return with_logged_stack(min(crashes, key=lambda crash: crash.child), program.began)
    if -program.status in (*FAULTS, signal.SIGKILL):
        return Crash(
            signal_name(-program.status),
            program.command[0],
            program.pid,
            libraries=program.libraries,
        )
    if program.was_traced:
        return None
    told = read_crash(rows)
    return crash_in_folder(".", program.began) or (told if told and told.child else None)


def _interpreter(program: Program, started: Interpreted | None) -> Interpreter | None:
    name = program.command[0]
    path = (
        started.executable
        if started
        else shutil.which(name)
        if "python" in os.path.basename(name)
        else None
    )
    try:
        return find_interpreter(path) if path else None
    except UsageError:
        return None


def _replay(case: Case, started: Interpreted | None, bench: Bench) -> Report | None:
    """Scan the imports that the program made, in its own order."""
    crash = case.crash
    if case.trial.passed or (
        crash and crash.child and "python" not in os.path.basename(crash.program)
    ):
        return None
    modules = _imported(started, bench) if started else _guessed(case, bench)
    lines = (f"import {module}" for module in modules)
    steps = tuple(
        s for s in lines if not is_skipped(s, bench.request.config.skip, bench.installed)
    )[:MOST_STEPS]
    return (
        examine(Selection(steps, discovered=True, orders=(steps,)), bench, Lab(bench))
        if steps
        else None
    )


def _imported(started: Interpreted, bench: Bench) -> list[str]:
    bench.environment |= {n: value for n, value in started.variables.items() if is_set_in_time(n)}
    folder = Path(started.script_folder or ".").absolute()
    is_installed = str(folder) in bench.python.search_path[1:]  # as under `python -P`
    tops = {name.partition(".")[0] for name in started.imports}
    wanted = {
        top
        for top in tops
        if is_worth_scanning(top) and (is_installed or not is_local(top, folder))
    }
    names = [
        name
        for name in started.imports
        if name.partition(".")[0] in wanted and is_module_name(name)
    ]
    places = bench.python.locate(names)
    beside_script = [top for top in wanted if not places.get(top) and (folder / top).is_dir()]
    if beside_script:
        bench.environment["PYTHONPATH"] = os.pathsep.join(
            filter(None, (str(folder), bench.environment.get("PYTHONPATH")))
        )
    names = [name for name in names if places[name] is not None or name in beside_script]
    # `import a.b` is logged as `a` and then `a.b`.
    return [
        name
        for name, after in zip(names, [*names[1:], ""], strict=False)
        if not after.startswith(f"{name}.")
    ]


def _guessed(case: Case, bench: Bench) -> list[str]:
    """Under `python -I` the hook does not load. The kernel maps libraries from the top down."""
    owners = dict.fromkeys(filter(None, map(bench.installed.owner, reversed(case.libraries))))
    return [module for owner in owners for module in candidate_modules(owner, bench.installed)[:1]]


def _merged(observed: list[Finding], replayed: tuple[Finding, ...]) -> list[Finding]:
    """A replay that fails as the program did explains it, and takes its place."""
    real = next((finding for finding in observed if finding.severity == "error"), None)
    others = [f for f in replayed if f.severity == "error" or f.kind != "alone"]

    def is_alike(finding: Finding) -> bool:
        kinds = [(each.exception or "").partition(":")[0] for each in (finding, real) if each]
        return finding.severity == "error" and (
            len(set(kinds)) == 1 or bool(real and real.signal and finding.signal)
        )

    if not real or not (match := next(filter(is_alike, others), None)):
        return [*observed, *others]
    explained = replace(
        match, process=real.process, python_stack=real.python_stack or match.python_stack
    )
    return [explained, *(f for f in (*others, *observed) if f is not match and f is not real)]
