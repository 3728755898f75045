"""Find the plug-in that registers a Gym environment's id."""

import contextlib

from envdoctor.commands.gym import factories
from envdoctor.environment.installed import Installed
from envdoctor.errors import Stopped
from envdoctor.model.environment import Environment
from envdoctor.model.experiment import Experiment
from envdoctor.model.workload import Script
from envdoctor.probe.runner import Runner


def with_plugin(
    factory: factories.Factory, environment: Environment, installed: Installed, runner: Runner
) -> factories.Factory:
    """Return the factory with an import of the plug-in that registers its id, if it needs one.

    From 1.0, gymnasium knows a plug-in's ids only once the program has imported that.
    """
    if not factory.id:
        return factory
    plugins = factories.plugins(factory.id, installed)
    with contextlib.suppress(Stopped):
        for candidate in (factory, *map(factory.importing, plugins)):
            lookup = Experiment(environment, Script.of(candidate.lookup))
            if runner.run(lookup, "find who registers the id").passed:
                return candidate
    return factory
