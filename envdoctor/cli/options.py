"""The options that commands share."""

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from envdoctor.cli.output import log_to_stderr
from envdoctor.config import Config, find_config
from envdoctor.errors import UsageError
from envdoctor.request import Request

F = TypeVar("F", bound=Callable[..., Any])

MOST_SECONDS = 1_000_000  # over eleven days; a far larger wait overflows in the system's calls
MOST_JOBS = 256


class _Seconds(click.ParamType):  # type: ignore[type-arg]
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = click.FLOAT.convert(value, param, ctx)
        if not 0 < seconds <= MOST_SECONDS:
            self.fail(f"it must be above 0 and at most {MOST_SECONDS:,}.", param, ctx)
        return seconds


SECONDS = _Seconds()


def _together(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _start_debugging(_context: click.Context, _option: click.Parameter, is_set: bool) -> None:
    if is_set:
        log_to_stderr()


def report_options(function: F) -> F:
    formats = click.Choice(["text", "markdown", "json", "junit"], case_sensitive=False)
    return _together(
        click.option(
            "--format", "format_name", type=formats, help="The report's format. [default: text]"
        ),
        click.option(
            "--output",
            "-o",
            "outputs",
            multiple=True,
            metavar="FILE",
            type=click.Path(path_type=Path, readable=False),
            help="Also write the report here, in the format of the extension: .txt, .md, .json or "
            ".xml. Repeatable.",
        ),
        click.option(
            "--fail-on",
            type=click.Choice(["error", "warning", "never"], case_sensitive=False),
            help="The least severe finding that gives exit status 1. [default: error]",
        ),
        click.option(
            "--verbose", "-v", is_flag=True, help="Show the evidence, and harmless duplicates."
        ),
        click.option(
            "--debug",
            is_flag=True,
            expose_value=False,
            callback=_start_debugging,
            help="Log each experiment, and why it was run, to stderr.",
        ),
    )(function)


def trial_options(function: F) -> F:
    return _together(
        click.option(
            "--no-exercise",
            is_flag=True,
            help="Leave out the built-in small call for each known package.",
        ),
        click.option(
            "--timeout", type=SECONDS, help="For each line, and for the exit. [default: 60]"
        ),
        click.option("--budget", type=SECONDS, help="For all the trials together. [default: 900]"),
        click.option(
            "--jobs",
            "-j",
            type=click.IntRange(1, MOST_JOBS),
            metavar="N",
            help="Trials at once. [default: the CPUs available]",
        ),
    )(function)


def python_option(function: F) -> F:
    return click.option(
        "--python",
        metavar="PATH|NAME",
        type=click.Path(readable=False),
        help="An interpreter, an environment's folder, or a conda environment's name. [default: "
        "the project's environment or the active one, else python3]",
    )(function)


def then_option(function: F) -> F:
    return click.option(
        "--then",
        multiple=True,
        metavar="CODE",
        help="Python to run after the imports, in every order. Repeatable.",
    )(function)


def command_options(function: F) -> F:
    return _together(
        click.option(
            "--passes-after",
            type=SECONDS,
            help="Stop the command after this long, and count that as a pass.",
        ),
        click.option(
            "--in-place",
            is_flag=True,
            help="Let every run of the command write to the working folder for real.",
        ),
    )(function)


def try_versions_option(function: F) -> F:
    return click.option(
        "--try-versions",
        is_flag=True,
        help="Download other releases for each finding, and try them in a temporary environment.",
    )(function)


def configured(options: dict[str, Any]) -> Config:
    """Return [tool.envdoctor], with the options that were given laid over it."""
    config = find_config()
    given = {name: options[name] for name in ("timeout", "budget", "fail_on") if options.get(name)}
    given["skip"] = (*config.skip, *options.get("skip", ()))
    given["builtin_exercises"] = config.builtin_exercises and not options.get("no_exercise")
    return msgspec.structs.replace(config, **given)


def request_from(options: dict[str, Any], config: Config) -> Request:
    names = {field.name for field in dataclasses.fields(Request)} & options.keys()
    return Request(config, **{name: options[name] for name in names})


def require_linux() -> None:
    if (system := sys.platform) != "linux":
        raise UsageError(f"this needs Linux, and the system is {system}")
