"""How a command ends: each error, signal and closed pipe becomes a message and an exit code."""

import logging
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

import click

from offloader.cli.output import logs, streams
from offloader.errors import ExitCode, OffloaderError
from offloader.jobs.signals import die_at_the_next, stop_signals

log = logging.getLogger(__name__)


class Stopped(KeyboardInterrupt):
    """A signal to stop, raised in the main thread so that `with` and `finally` clean up."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.signal = signal.Signals(number)


def run_to_exit(command: Callable[[list[str]], int | None], args: Sequence[str] | None) -> NoReturn:
    arguments = list(sys.argv[1:] if args is None else args)
    streams.prepare()
    # Click refuses an unknown option before it applies any, and that error is a log line too.
    if "--log-format=json" in "=".join(arguments).lower():
        logs.set_format("json")
    try:
        with _stopping_on_signals():
            code = command(arguments) or ExitCode.DONE
            streams.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        with suppress(OSError):
            error.show()
        code = ExitCode.USAGE
    except (Exception, KeyboardInterrupt) as error:
        # Click reports an interruption as Abort.
        cause = error.__cause__ if isinstance(error, click.Abort) else error
        code = _report(cause or error, as_json="--json" in arguments)
    sys.exit(int(code))


@contextmanager
def bypassing_click() -> Iterator[None]:
    """Click would exit 1 on any broken pipe, and print an empty line on an interruption."""
    try:
        yield
    except KeyboardInterrupt as error:
        raise click.Abort from error
    except BrokenPipeError as error:
        if not _stdout_is_closed():
            raise OffloaderError("A connection closed while it was being written to.") from error
        # A command that streams to stdout is done when its reader has gone.
        streams.discard(sys.stdout)


def _stdout_is_closed() -> bool:
    poll = select.poll()
    poll.register(1, select.POLLERR | select.POLLHUP)
    return bool(poll.poll(0))


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {number: signal.signal(number, _stop) for number in stop_signals()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            if signal.getsignal(number) is _stop:
                signal.signal(number, handler)


def _stop(number: int, _frame: object) -> NoReturn:
    die_at_the_next(stop_signals())
    raise Stopped(number)


def _report(error: BaseException, *, as_json: bool) -> int:
    described = _describe(error)
    message, code = described or (f"Unexpected {type(error).__name__}: {error}", ExitCode.FAILED)
    show_traceback = not described or log.isEnabledFor(logging.DEBUG)
    log.error(message, exc_info=error if show_traceback else None, extra={"exit_code": int(code)})
    try:
        if as_json and not streams.has_printed_json():
            kind = "UsageError" if isinstance(error, click.UsageError) else type(error).__name__
            streams.print_json({"error": {"type": kind, "message": message, "exit_code": code}})
        streams.flush()
    except OSError:
        streams.discard(sys.stdout)
    return code


def _describe(error: BaseException) -> tuple[str, int] | None:
    """The message and exit code, or None for an error that can only be a bug."""
    match error:
        case OffloaderError():
            return str(error), error.exit_code
        case click.NoSuchOption(option_name="--json", ctx=click.Context(command=click.Group())):
            return "--json goes after the command, as in `offloader ls --json`.", ExitCode.USAGE
        case click.NoSuchOption(option_name="--dry-run", ctx=click.Context(info_name="run")):
            return "`run` has no --dry-run. `offloader plan` is its dry run.", ExitCode.USAGE
        case click.UsageError(ctx=click.Context(command_path=command)):
            problem = error.format_message().replace("\n\t", " ")
            stop = "" if problem.endswith((".", "?", "?)")) else "."
            return f"{problem}{stop} See `{command} --help`.", ExitCode.USAGE
        case click.ClickException():
            return error.format_message(), error.exit_code
        case KeyboardInterrupt():
            number = error.signal if isinstance(error, Stopped) else signal.SIGINT
            return f"Stopped by {number.name}.", 128 + number
        case click.Abort() | EOFError():
            return "Not confirmed, so nothing was done.", ExitCode.FAILED
        case OSError():
            subject = f"{error.filename}: " if error.filename else ""
            return f"{subject}{error.strerror or error}.", ExitCode.FAILED
    return None
