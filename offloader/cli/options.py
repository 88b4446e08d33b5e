"""What commands share: options, the types of their values, and the configuration."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import click

from offloader.cli.output import logs
from offloader.errors import UsageError
from offloader.policy.patterns import Pattern
from offloader.reading.bounds import parse_bound, parse_generation
from offloader.topics import Topic
from offloader.units import parse_duration, parse_time

if TYPE_CHECKING:
    from offloader.config import Config

C = TypeVar("C", bound=click.Command)
Callback = Callable[..., None]


class Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only from click 8.4
    """A value that `parse` reads, or refuses with a UsageError."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except UsageError as error:
            self.fail(str(error), param, ctx)


def _coming_time(text: str) -> datetime:
    now = datetime.now(UTC)
    if (time := parse_time(text, now)) < now - timedelta(minutes=1):
        raise UsageError(f"{text!r} is in the past. Give a time to come, such as 'in 2 days'.")
    return time


def _deletion_time(text: str) -> datetime:
    return parse_time(text, datetime.now(UTC), for_deletion=True)


DURATION = Parsed("duration", parse_duration)
COMING_TIME = Parsed("time", _coming_time)
DELETION_TIME = Parsed("time", _deletion_time)
TOPIC = Parsed("topic", Topic.parse)
BOUND = Parsed("place", parse_bound)
GENERATION = Parsed("N|all", parse_generation)
PATTERN = Parsed("pattern", Pattern.parse)

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
generation_option = click.option(
    "--generation",
    type=GENERATION,
    help="Of a topic that was deleted and made again: its number in `ls`, or all.",
)
patterns_argument = click.argument("patterns", nargs=-1, type=PATTERN)


def consent_options(dry_run_help: str) -> Callable[[Callback], Callback]:
    """--dry-run, --yes and --json, for a command that asks before it does what cannot be undone."""

    def decorate(command: Callback) -> Callback:
        @click.option("-n", "--dry-run", is_flag=True, help=dry_run_help)
        @click.option("-y", "--yes", is_flag=True, help="Do not ask.")
        @json_option
        @wraps(command)
        def checked(**parameters: object) -> None:
            if parameters["as_json"] and not (parameters["yes"] or parameters["dry_run"]):
                raise click.UsageError("--json cannot ask, so it needs --yes or --dry-run.")
            command(**parameters)

        return checked

    return decorate


def examples(*commands: str) -> str:
    """The `epilog` of a command. Click leaves a paragraph that starts with \\b unwrapped."""
    title = "Examples:" if len(commands) > 1 else "Example:"
    return "\n".join(["\b", title, *(f"  {command}" for command in commands)])


def config_path() -> str | None:
    """What --config said, wherever it stood."""
    return click.get_current_context().meta.get("offloader.config")


def current_config() -> "Config":
    from offloader.config import load_config

    return load_config(config_path())


def pass_config(command: Callback) -> Callback:
    """Hand the command its Config as the first argument."""

    @wraps(command)
    def with_config(**parameters: object) -> None:
        command(current_config(), **parameters)

    return with_config


def add_common_options(command: C) -> C:
    """Give a command and those below it the options that may stand anywhere on the line."""
    if all(parameter.name != "log_format" for parameter in command.params):
        # In a list of commands, click would cut a long first sentence short.
        command.short_help = command.get_short_help_str(limit=200)
        command.params += [
            _common(
                ["-c", "--config"],
                None,
                type=click.Path(readable=False),
                metavar="FILE",
                help="The configuration. Default: $OFFLOADER_CONFIG, else ./offloader.yaml.",
            ),
            _common(
                ["-v", "--verbose"], logs.set_verbosity, count=True, help="Log more; -vv for all."
            ),
            _common(
                ["--log-format"],
                logs.set_format,
                type=click.Choice(["text", "json"], case_sensitive=False),
                help="How to write logs and errors to stderr.",
            ),
        ]
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            add_common_options(subcommand)
    return command


def refuse_repeats(context: click.Context, arguments: list[str]) -> None:
    """Click would keep the last value of an option that is given twice, and drop the first."""
    command = context.command
    lenient = click.Context(command, context.parent, context.info_name, resilient_parsing=True)
    _, rest, given = command.make_parser(lenient).parse_args(list(arguments))
    for option, times in Counter(given).items():
        if times > 1 and isinstance(option, click.Option):
            is_switch = option.is_flag and not option.secondary_opts
            if not (is_switch or option.multiple or option.count):
                name = "/".join([max(option.opts, key=len), *option.secondary_opts])
                raise click.UsageError(f"{name} is given twice, and takes one value.", context)
    below = isinstance(command, click.Group) and rest and command.get_command(context, rest[0])
    if below:
        refuse_repeats(click.Context(below, context, rest[0]), rest[1:])


def _common(names: list[str], apply: Callable[[Any], None] | None, **settings: Any) -> click.Option:
    def callback(context: click.Context, option: click.Parameter, value: object) -> None:
        if value in (None, 0):
            return
        # It may stand both before and after a command's name.
        earlier = context.meta.setdefault(f"offloader.{option.name}", value)
        if earlier != value and not settings.get("count"):
            raise click.BadParameter("It is given twice, with different values.")
        if apply:
            apply(value)

    return click.Option(names, expose_value=False, is_eager=True, callback=callback, **settings)
