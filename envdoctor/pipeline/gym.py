"""`envdoctor gym`."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace as replace_field

from msgspec.structs import replace

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import CERTAIN, Advice, Hypothesis
from envdoctor.diagnose.ranking import NOT_NATIVE
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.environment.variables import shown
from envdoctor.errors import Stopped, UsageError
from envdoctor.evidence.log.clean import clean
from envdoctor.evidence.log.tracebacks import read_tracebacks
from envdoctor.model.trial import Trial
from envdoctor.pipeline.bench import Bench
from envdoctor.pipeline.choose import Selection
from envdoctor.pipeline.crashed import with_logged_stack
from envdoctor.pipeline.findings import finding_from, ranked
from envdoctor.pipeline.lab import Lab
from envdoctor.pipeline.observed import observed_findings, verdict_of
from envdoctor.pipeline.request import Request, Watcher
from envdoctor.pipeline.scan import examine
from envdoctor.probe import script
from envdoctor.report.record import Finding, Report, TrialRow
from envdoctor.report.words import listed, plural
from envdoctor.workload import gym

_UNKNOWN_ID = (
    "NameNotFound",
    "NamespaceNotFound",
    "VersionNotFound",
    "UnregisteredEnv",
    "DeprecatedEnv",
)
_NAMES = {code.strip(): name for name, code in gym.CHECKS.items()}
_CONTRACTS = {
    gym.DISTINCT.strip(): (
        "The factory returns the same environment twice",
        "Vectorised training then steps and resets one simulation as if it were many, which "
        "silently corrupts the data.",
        "Build a new environment inside the factory on each call: `lambda: MyEnv()`, not "
        "`lambda: env`",
    ),
    gym.OBSERVATIONS.strip(): (
        "Observations do not match observation_space",
        "Training code builds its network from the declared space, and fails later with an error "
        'such as "expected Float but got Long".',
        "Return `numpy.asarray(obs, dtype=space.dtype).reshape(space.shape)` from reset() and "
        "step(), or correct observation_space",
    ),
}


def check_environment(spec: str, request: Request, watcher: Watcher) -> Report:
    python = find_interpreter(request.python)
    environment = gym.find_environment(spec, python)
    frameworks = [name for name, place in python.locate(gym.FRAMEWORKS).items() if place]
    create, imports = environment.create, tuple(f"import {name}" for name in frameworks)
    orders = ((create, *imports), (*imports, create))
    selection = Selection(orders[0], orders=orders, labels={create: spec})
    checked: list[tuple[Trial, list[Finding]]] = []
    with (
        tempfile.TemporaryDirectory(prefix="envdoctor-") as folder,
        Bench(python, request, watcher) as bench,
    ):
        if (
            ":" not in spec
        ):  # nothing of the user's is needed, and engines write their settings here
            bench.folder = folder
        lab = Lab(bench)
        with contextlib.suppress(Stopped):
            watcher.stage("The environment")
            list(lab.run([(create,)], traced=1))
            _refuse_unknown(lab.trials[create,], spec)
            if lab.trials[create,].passed:
                checked += _checks(environment, bench)
        report = examine(selection, bench, lab)
    found = [*report.findings, *(finding for _, findings in checked for finding in findings)]
    findings = ranked(found, request.config.ignore)
    verdict = verdict_of(findings)
    if verdict == "clean" and report.verdict == "inconclusive":
        return replace(report, command="gym", findings=findings)
    errors = [finding.title for finding in findings if finding.severity == "error"]
    beside = (
        f", before and after {listed(frameworks)}"
        if frameworks
        else "; no ML framework is installed"
    )
    parts = errors[:2] or [
        f"{spec} can be made, stepped in threads and observed as declared{beside}"
    ]
    warnings = sum(finding.severity == "warning" for finding in findings)
    parts += [plural(warnings, "warning")] * bool(warnings)
    parts += [f"not exercised: {listed(list(report.not_exercised))}"] * bool(report.not_exercised)
    rows = tuple(TrialRow(steps=trial.lines, outcome=trial.outcome) for trial, _ in checked)
    return replace(
        report,
        command="gym",
        verdict=verdict,
        safe_order=None if verdict == "broken" else report.safe_order,
        summary="; ".join(parts) + ".",
        findings=findings,
        trials=(*report.trials, *rows),
    )


def _refuse_unknown(trial: Trial, spec: str) -> None:
    raised = trial.exception
    is_direct = (
        raised
        and len(raised.frames) == 1
        and raised.type in ("AttributeError", "TypeError", "ModuleNotFoundError")
    )
    if raised and (is_direct or raised.type in _UNKNOWN_ID):
        raise UsageError(f"cannot make {spec}: {raised.message}")


def _checks(environment: gym.Environment, bench: Bench) -> Iterator[tuple[Trial, list[Finding]]]:
    is_shared = False
    for code in gym.CHECKS.values():
        if code is gym.THREADS and is_shared:
            continue  # one object in three threads would fail for the reason already found
        began, job = time.time(), bench.job(environment.check(code))
        trial = bench.run_alone(replace_field(job, stacks=True))
        findings = _judge(trial, bench, began, code is gym.CLOSE)
        is_shared |= (
            code is gym.DISTINCT and bool(findings) and findings[0].mechanism == "env-contract"
        )
        if findings and not trial.passed and not bench.run_alone(bench.plain(job)).passed:
            timeout = round(job.timeout) + 1 if trial.outcome == "hang" else None
            command = script.command(job.python, job.lines, shown(bench.environment), timeout)
            findings[0] = replace(findings[0], reproducer=command)
        yield trial, findings


def _judge(trial: Trial, bench: Bench, began: float, is_closing: bool) -> list[Finding]:
    raised = trial.exception
    crash = next(
        (with_logged_stack(crash, began) for crash in trial.crashes if crash.signal != "SIGKILL"),
        None,
    )
    ignored = tuple(read_tracebacks(clean(trial.output)).ignored)
    case = Case(
        trial,
        bench.files,
        crash=crash,
        alone=True,
        environment=bench.environment,
        at_shutdown=ignored,
    )
    is_ours = raised and raised.type == "AssertionError" and raised.frames[0].file == "<string>"
    if raised and is_ours and (contract := _CONTRACTS.get(trial.lines[-1])):
        (title, harm, fix), name = contract, _NAMES[trial.lines[-1]]
        hypothesis = Hypothesis(
            "env-contract", CERTAIN, f"{raised.message}. {harm}", (name,), leads=(Advice(fix),)
        )
        return [
            replace(
                finding_from(hypothesis, case, "error", title), confidence="confirmed", output=""
            )
        ]
    if raised and is_closing and not crash and raised.frames[-1].line > 2:
        which = "twice" if raised.frames[-1].line == 4 else "once"
        cause = (
            f"close() raises {raised} when it is called {which}. Wrappers and vectorised "
            "environments often close again from __del__, so training that has finished would "
            "end with this traceback."
        )
        advice = Advice(
            "Make close() do nothing the second time, for instance by setting the closed "
            "resource to None"
        )
        hypothesis = Hypothesis("teardown", CERTAIN, cause, ("close",), leads=(advice,))
        return [finding_from(hypothesis, case, "warning", f"close() fails when called {which}")]
    if crash and trial.passed:  # an engine died, and the environment did not notice
        case = replace_field(
            case, trial=replace_field(trial, outcome="signal", signal=crash.signal)
        )
    # The checks' own imports say nothing about who is involved.
    check = _NAMES[trial.lines[-1]]
    return [
        replace(f, id=f"{f.mechanism}:{check}") if f.mechanism in NOT_NATIVE else f
        for f in observed_findings(case)
    ]
