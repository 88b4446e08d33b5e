"""What a run does after its copies, to every history, with or without a topic and a policy."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from offloader.broker import PartitionState
from offloader.catalog import Manifest, PartitionCatalog, keys
from offloader.catalog.manifest import Feature
from offloader.errors import OffloaderError
from offloader.findings import Finding, Level
from offloader.jobs.context import JobContext
from offloader.jobs.discovery import Scope
from offloader.jobs.parallel import ParallelMap
from offloader.jobs.topic_state import TopicState
from offloader.maintenance.expire import expire, expiry_findings
from offloader.maintenance.gaps import gap_findings
from offloader.offload.coverage import note_uncovered
from offloader.offload.generations import end_deleted
from offloader.offload.hold.names import HoldNames
from offloader.store import Store
from offloader.topics import Topic
from offloader.units import now_millis

# Far longer than one ledger's copy takes, since a rival run may be making it.
_ABANDONED_AFTER = timedelta(days=1)


def maintain_histories(
    context: JobContext,
    scope: Scope,
    topics: Sequence[TopicState],
    names: HoldNames,
    loaded: Mapping[tuple[Topic, int], PartitionCatalog],
    parallel: ParallelMap,
) -> list[Finding]:
    """End the generations that are gone, note lost coverage, and expire. Returns the open gaps."""
    live = {topic.name: topic for topic in topics}
    gaps: list[Finding] = []
    # Even a run that was told to stop must not exit as if there were no gap.
    unstoppable, cancellation = ParallelMap(threads=context.threads), parallel.cancellation

    def maintain(name: Topic) -> None:
        topic = live.get(name)
        record = topic.record if topic else context.catalog.topic(name)
        if record is None:
            return
        if topic or scope.is_gone(name):
            parallel.findings.extend(end_deleted(context, record, topic, now_millis()))
        policy, expiries = scope.policy_for(name), []
        uncovered = _uncovered(topic, scope, names) if topic else {}
        for generation in record.generations:
            for partition in record.partitions(generation):
                with unstoppable.guard(partition):
                    key = (partition, generation.number)
                    catalog = loaded.get(key) or context.catalog.partition(*key)
                    # Where there was no hold to remove, this run may just lack the policy.
                    if key in uncovered and catalog.head and catalog.head.hold:
                        note_uncovered(catalog, uncovered[key], now_millis())
                    if catalog.head:
                        gaps.extend(gap_findings(catalog.head))
                    if scope.includes(partition):
                        expiry = expire(catalog, generation, policy, now_millis(), cancellation)
                        expiries += [expiry] if expiry else []
        parallel.findings.extend(expiry_findings(expiries))

    asked = sorted(filter(scope.includes, {*scope.archived, *live}))
    unstoppable.map(maintain, asked, lambda name: name)
    parallel.findings += unstoppable.findings
    parallel.was_stopped |= unstoppable.was_stopped
    return gaps


def _uncovered(
    topic: TopicState, scope: Scope, names: HoldNames
) -> dict[tuple[Topic, int], PartitionState]:
    """Its partitions with no hold and no policy, not even a disabled one, by generation."""
    if topic.generation is None or any(policy.covers(topic.name) for policy in scope.policies):
        return {}
    unheld = (state for state in topic.states if not names.present(state))
    return {(state.partition, topic.generation.number): state for state in unheld}


def clear_abandoned_uploads(store: Store, manifest: Manifest) -> Iterator[Finding]:
    has_compacted = Feature.COMPACTED_STATE in manifest.features
    folders = [keys.DATA, keys.COMPACTED] if has_compacted else [keys.DATA]
    try:
        cleared = sum(store.abort_uploads(each, older_than=_ABANDONED_AFTER) for each in folders)
    except OffloaderError as error:
        # A note: a bucket's lifecycle rule can do the same, and no data is at stake.
        yield Finding(
            "abandoned-uploads", Level.NOTE, f"Abandoned uploads were not cleared. {error}"
        )
        return
    if cleared:
        yield Finding("abandoned-uploads", Level.NOTE, f"Abandoned uploads cleared: {cleared:,}.")
