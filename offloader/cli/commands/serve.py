"""`offloader serve`."""

from typing import TYPE_CHECKING

import click

from offloader.cli.options import Parsed, examples, pass_config
from offloader.cli.output import logs
from offloader.cli.output.streams import flush
from offloader.cli.output.terminal import say
from offloader.errors import UsageError

if TYPE_CHECKING:
    from offloader.config import Config


def _address(text: str) -> str:
    from offloader.config.addresses import listen_address

    try:
        return listen_address(text.strip())
    except ValueError as error:
        raise UsageError(f"It {error}") from error


@click.command(epilog=examples("offloader serve", "offloader serve --cold-only --listen 6661"))
@click.option(
    "--listen",
    type=Parsed("[host:]port", _address),
    help="Where clients connect. The default is gateway.listen: 127.0.0.1:6660.",
)
@click.option(
    "--admin-listen",
    type=Parsed("[host:]port", _address),
    help="Also serve Pulsar's admin API there, with the cold part. Sets gateway.admin_listen.",
)
@click.option(
    "--kafka-listen",
    type=Parsed("[host:]port", _address),
    help="Also let Kafka consumers read there. Sets gateway.kafka_listen.",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    metavar="N",
    help="Use N cores, with a process for each. The default is gateway.workers: 1.",
)
@click.option("--cold-only", is_flag=True, help="Serve the bucket alone, with no broker.")
@pass_config
def serve(
    config: "Config",
    listen: str | None,
    admin_listen: str | None,
    kafka_listen: str | None,
    workers: int | None,
    cold_only: bool,
) -> None:
    """Let stock Pulsar clients read the whole history.

    An application changes only its service URL. All that is not history goes to the broker.
    """

    def announce(addresses: dict[str, str]) -> None:
        for what, where in addresses.items():
            say(f"{what} at {where}")
        flush()

    options = {
        "listen": listen,
        "admin_listen": admin_listen,
        "kafka_listen": kafka_listen,
        "workers": workers,
    }
    gateway = config.gateway.model_copy(update={k: v for k, v in options.items() if v})
    config = config.model_copy(update={"gateway": gateway})
    if gateway.workers > 1 and config.store.single_writer:
        raise UsageError(
            "Several workers need a store with conditional writes, and store.single_writer is set.",
            "Serve with one worker.",
        )
    if gateway.workers > 1:
        from offloader.gateway.processes.supervisor import serve_with_workers
        from offloader.gateway.processes.worker import WorkerJob

        serve_with_workers(WorkerJob(config, cold_only, logs.as_here()), announce)
    else:
        from offloader.gateway.processes import single

        single.serve(config, cold_only=cold_only, on_ready=announce)
