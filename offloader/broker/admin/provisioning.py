"""The admin calls that publishing needs: making a topic, and knowing what has reached it."""

from collections.abc import Mapping
from typing import Any

from httpx import codes

from offloader.broker.admin.paths import topic_path
from offloader.broker.admin.rest import Rest
from offloader.network.retries import TransientError
from offloader.topics import Topic


class Provisioning:
    def __init__(self, rest: Rest) -> None:
        self._rest = rest

    def create(self, topic: Topic, partition_count: int) -> None:
        """With all of its partitions. A topic that exists is left as it is, whatever its count."""
        path, purpose = topic_path(topic), f"create {topic}"
        target = f"{path}/partitions" if partition_count else path

        def attempt(timeout: float) -> None:
            response = self._rest.exchange("PUT", target, timeout, partition_count or None)
            if response.status_code != codes.CONFLICT:
                self._rest.check(response, purpose)
            elif partition_count:
                self._rest.request("POST", f"{path}/createMissedPartitions", purpose)

        self._rest.call(purpose, attempt)

    def await_writes(self, partition: Topic) -> None:
        """Return once the writes now under way have ended. They outlive their producer."""
        purpose = f"finish the writes to {partition}"
        path = f"{topic_path(partition)}/internalStats"
        first: dict[str, Any] = {}

        def attempt(timeout: float) -> None:
            now = self._rest.get_once(path, purpose, timeout)
            first.update(first or now)
            # Other producers can keep the queue from ever being empty.
            awaited = first["entriesAddedCounter"] + first["pendingAddEntriesCount"]
            if now["pendingAddEntriesCount"] and now["entriesAddedCounter"] < awaited:
                raise TransientError("the bookies have not confirmed them")

        self._rest.call(purpose, attempt)

    def properties(self, partition: Topic) -> Mapping[str, str]:
        path = f"{topic_path(partition)}/properties"
        return self._rest.get(path, f"read the properties of {partition}") or {}

    def set_property(self, partition: Topic, name: str, value: str) -> None:
        """It lasts as long as the partition. Other properties stay."""
        path = f"{topic_path(partition)}/properties"
        self._rest.request("PUT", path, f"set a property of {partition}", {name: value})
