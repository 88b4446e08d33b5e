"""The logs that one gateway has open."""

from offloader.gateway.offsets.log import OffsetLog
from offloader.gateway.services import Services
from offloader.topics import Topic


class OffsetLogs:
    """Make it on the event loop, once for a gateway."""

    def __init__(self, services: Services) -> None:
        self._services = services

    def of(self, partition: Topic) -> OffsetLog:
        """It asks nobody anything. Call it for each request, since idle logs are closed."""
        return OffsetLog(self._services, partition)

    def close(self) -> None:
        """Before the services close."""
