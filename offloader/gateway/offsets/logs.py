"""The logs that one gateway has open."""

import asyncio
import time

from offloader.gateway.offsets.log import OffsetLog
from offloader.gateway.offsets.resources import Resources
from offloader.gateway.services import Services
from offloader.topics import Topic


class OffsetLogs:
    """One for a gateway. Only its event loop calls it."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._resources = Resources(services.storage)
        self._open: dict[Topic, tuple[OffsetLog, asyncio.Task[None]]] = {}

    def of(self, partition: Topic) -> OffsetLog:
        """Call it for each request, since idle logs are closed."""
        if partition not in self._open:
            log = OffsetLog(self._resources, partition)
            self._open[partition] = log, self._services.spawn(self._run(log))
        log, _ = self._open[partition]
        log.used_at = time.monotonic()
        return log

    def close(self) -> None:
        """Before the services close."""
        for _, task in self._open.values():
            task.cancel()
        self._resources.close()

    async def _run(self, log: OffsetLog) -> None:
        self._resources.open_logs += 1
        await log.run()
        self._resources.open_logs -= 1
        del self._open[log.partition]
        await log.close()
