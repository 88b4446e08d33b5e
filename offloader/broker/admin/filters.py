"""Whether the broker runs entry filters on a topic."""

from contextlib import suppress

from offloader.broker.admin.paths import topic_path
from offloader.broker.admin.policy_lookup import PolicyFinder
from offloader.broker.admin.rest import Rest
from offloader.errors import AccessDeniedError, UnknownTopicError
from offloader.topics import Topic


def find_entry_filters(rest: Rest, finder: PolicyFinder, partition: Topic) -> bool | None:
    """Only an admin of the tenant is told for sure. Others get None until a filter has been run."""
    with suppress(UnknownTopicError):  # as for a lone topic that is named like a partition
        if (local := finder.applied(partition, "entryFilters")) is not None:
            everywhere = finder.applied(partition, "entryFilters", is_global=True)
            return any(each and each.get("entryFilterNames") for each in (local, everywhere))
    with suppress(AccessDeniedError):
        stats = rest.get(f"{topic_path(partition)}/stats", f"read the stats of {partition}")
        if any(each["filterProcessedMsgCount"] for each in stats["subscriptions"].values()):
            return True
    return None
