"""Real trials, with what musl and upstream glibc 2.36 would not have given taken away."""

import dataclasses
import os

import pytest

from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import LocalFiles
from envdoctor.mechanisms.ranking import rank
from envdoctor.model.experiment import TRACED, Observe
from envdoctor.probe.job import Job
from envdoctor.probe.pool import Pool


def no_bindings(trial):
    return dataclasses.replace(trial, trace=dataclasses.replace(trial.trace, bindings=()))


def no_trace(trial):
    return dataclasses.replace(trial, trace=None)


@pytest.mark.parametrize(
    ("name", "without"),
    [
        ("interposed-data", no_bindings),
        ("libshm", no_bindings),
        ("libshm", no_trace),
        ("shadowed-version", no_trace),
        ("shadowed-hashed", no_trace),
    ],
)
def test_what_remains_still_names_the_mechanism(site, name, without):
    settings = site.fixture(name)
    lines = (*(f"import {step}" for step in settings["steps"]), *settings.get("then", []))
    pool = Pool()
    orders = (lines, *((line,) for line in lines))
    jobs = [
        Job(site.python, order, dict(os.environ), 30, TRACED | Observe.STACKS) for order in orders
    ]
    trial, *twins = (without(pool.submit(job).result()) for job in jobs)
    pool.close()

    files = LocalFiles(Installed(find_interpreter(site.python)))
    solos, crash = dict(zip(lines, twins, strict=True)), next(iter(trial.crashes), None)
    evidence = Evidence(trial, files, solos=solos, crash=crash)

    assert rank(evidence)[0].mechanism.name == settings["expect"]["mechanism"]
