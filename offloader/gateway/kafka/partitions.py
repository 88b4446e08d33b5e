"""The way from a name in a request to a partition's log, which leads past the permission check."""

from offloader.gateway.kafka.calls import Client
from offloader.gateway.kafka.directory import Directory
from offloader.gateway.kafka.names import topic_of
from offloader.gateway.offsets.log import OffsetLog
from offloader.gateway.offsets.logs import OffsetLogs


class Partitions:
    def __init__(self, directory: Directory, logs: OffsetLogs) -> None:
        self._directory = directory
        self._logs = logs

    async def log_for(self, client: Client, name: str, index: int) -> OffsetLog:
        """The permission comes first, so that a stranger does not learn which topics exist."""
        topic = topic_of(name)
        await client.access.require(topic)
        return self._logs.of(await self._directory.partition(topic, index))
