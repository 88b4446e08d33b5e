"""Whether the broker runs entry filters on a topic."""

from contextlib import suppress

from offloader.broker.admin.policies import PolicyFinder
from offloader.broker.admin.rest import Rest, topic_path
from offloader.errors import AccessDeniedError, UnknownTopicError
from offloader.topics import Topic


class FilterFinder:
    """Only an admin of the tenant is told for sure. Others can see that a filter has been run."""

    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._policies = PolicyFinder(rest)

    def has_filters(self, partition: Topic) -> bool | None:
        """None if there is no sign of one, and this role is not told for sure."""
        return self._policies.memo.get(partition, lambda: self._find(partition))

    def _find(self, partition: Topic) -> bool | None:
        with suppress(UnknownTopicError):  # as for a lone topic that is named like a partition
            if (local := self._policies.applied(partition, "entryFilters")) is not None:
                everywhere = self._policies.applied(partition, "entryFilters", is_global=True)
                return any(each and each.get("entryFilterNames") for each in (local, everywhere))
        with suppress(AccessDeniedError):
            stats = self._rest.get(
                f"{topic_path(partition)}/stats", f"read the stats of {partition}"
            )
            if any(each["filterProcessedMsgCount"] for each in stats["subscriptions"].values()):
                return True
        return None
