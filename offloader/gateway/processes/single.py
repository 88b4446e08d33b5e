"""A process that is one gateway: its signals, its health checks and its end."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from offloader.config import Config
from offloader.gateway.health import health_checks
from offloader.gateway.processes.tuning import tune_process
from offloader.gateway.server import Gateway, open_gateway
from offloader.jobs.signals import die_at_the_next, stop_signals
from offloader.monitoring.server import serving_metrics

_SECONDS_TO_EXIT = 2.0


def serve(config: Config, *, cold_only: bool, on_ready: Callable[[dict[str, str]], None]) -> None:
    """Until a signal to stop. `on_ready` is given the addresses of the gateway."""
    with open_gateway(config, cold_only=cold_only) as gateway, ExitStack() as resources:
        if listen := config.metrics.listen:
            registry = gateway.services.metrics.registry
            resources.enter_context(
                serving_metrics(listen, registry, health_checks(gateway.health))
            )
        run_to_the_end(gateway, stop_signals(), lambda _: on_ready(gateway.addresses))


def run_to_the_end(
    gateway: Gateway,
    signals: Sequence[signal.Signals],
    on_ready: Callable[[Callable[[], object]], None],
) -> None:
    """`on_ready` is given a function with which any thread can stop the gateway."""

    async def run() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()

        def on_signal() -> None:
            stop.set()
            for number in signals:
                loop.remove_signal_handler(number)
            die_at_the_next(signals)

        for number in signals:
            loop.add_signal_handler(number, on_signal)
        await gateway.run(stop, lambda: on_ready(lambda: loop.call_soon_threadsafe(stop.set)))

    tune_process()
    asyncio.run(run())
    # Python waits for every thread, and nothing wakes one that is still connecting to a dead host.
    last_resort = threading.Timer(_SECONDS_TO_EXIT, os._exit, [0])
    last_resort.daemon = True
    last_resort.start()
