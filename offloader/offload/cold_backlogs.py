"""What each durable subscription has yet to acknowledge of what only the bucket has."""

from collections import defaultdict
from collections.abc import Sequence

from offloader.catalog import keys
from offloader.catalog.counting import EntryCount, EntryCounter
from offloader.catalog.cursors import ColdProperty, ForeignPropertyError, StoredCursor
from offloader.catalog.documents import DocumentEditor
from offloader.findings import Finding, Level
from offloader.jobs.context import JobContext
from offloader.jobs.parallel import ParallelMap
from offloader.offload.status import PartitionStatus
from offloader.positions import Position
from offloader.topics import Topic


def cold_backlogs(
    context: JobContext, partitions: Sequence[PartitionStatus]
) -> tuple[dict[Topic, dict[str, EntryCount]], list[Finding]]:
    """By topic and subscription, summed over partitions, as gateways last saved them."""
    parallel, counter, store = ParallelMap(), EntryCounter(), context.catalog.store

    def count(status: PartitionStatus) -> tuple[Topic, dict[str, EntryCount]]:
        assert status.head is not None
        partition, edge = status.state.partition, Position(status.state.ledgers[0].id, 0)
        catalog = context.catalog.partition(partition, status.head.generation)
        counts = {}
        for name, subscription in context.broker.admin.stats(partition).subscriptions.items():
            try:
                found = ColdProperty.among(subscription.properties)
            except ForeignPropertyError as error:
                text = f"{partition}: the cold backlog of subscription {name} is unknown. {error}"
                parallel.findings.append(Finding("cold-backlog", Level.NOTE, text, topic=partition))
                continue
            if found:
                stored = DocumentEditor(
                    store, keys.cursor(partition, "durable", name), StoredCursor
                )
                progress = StoredCursor.current(found, stored.load()).progress.within(stop=edge)
                counts[name] = counter.count(catalog, progress.unacknowledged)
        return partition.base, counts

    # Most partitions have no subscription but the hold, and cost no request.
    asked = [
        each
        for each in partitions
        if each.head and len(each.state.cursors) > (each.hold is not None)
    ]
    totals: dict[Topic, dict[str, EntryCount]] = defaultdict(dict)
    for topic, counts in parallel.map(count, asked, lambda each: each.state.partition):
        for name, (entries, size) in counts.items():
            before = totals[topic].get(name, EntryCount())
            if entries:
                totals[topic][name] = EntryCount(before.entries + entries, before.size + size)
    return totals, parallel.findings
