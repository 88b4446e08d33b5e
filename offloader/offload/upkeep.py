"""What a run does after its copies, to every history, with or without a topic and a policy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial

from offloader.broker import PartitionState
from offloader.catalog import PartitionCatalog, keys
from offloader.catalog.protection import Protection, load_protection, load_protections
from offloader.catalog.rewrites import finish_rewrite, remove_replaced_pages
from offloader.errors import AccessDeniedError, OffloaderError
from offloader.findings import Finding, Level
from offloader.jobs.context import JobContext
from offloader.jobs.discovery import Scope
from offloader.jobs.failures import finding_of
from offloader.jobs.parallel import ParallelMap
from offloader.jobs.topic_state import TopicState
from offloader.maintenance.encrypt import encrypt_late_copies
from offloader.maintenance.erasures import finish_erasures
from offloader.maintenance.expire import expire, expiry_findings
from offloader.maintenance.gaps import gap_findings
from offloader.maintenance.key_findings import clear_history, due_key
from offloader.maintenance.leftovers import remove_old_versions, remove_staged
from offloader.maintenance.rewriting import Rewriter
from offloader.offload.coverage import note_uncovered
from offloader.offload.generations import end_deleted
from offloader.offload.hold.names import HoldNames
from offloader.offload.merges import merge_histories
from offloader.offload.sizes import Sizes, sizes_by_partition
from offloader.policy.model import Policy
from offloader.store import Listed, Store
from offloader.topics import Topic
from offloader.units import now_millis, to_millis

# Far longer than one ledger's copy takes, since a rival run may be making it.
_ABANDONED_AFTER = timedelta(days=1)
_UPLOADED = (keys.DATA, keys.COMPACTED, keys.STAGING)
# A rival that takes longer to read back what it has staged must start again.
_STAGED_FOR_AT_MOST = timedelta(minutes=30)


def maintain_histories(
    context: JobContext,
    scope: Scope,
    topics: Sequence[TopicState],
    names: HoldNames,
    loaded: Mapping[tuple[Topic, int], PartitionCatalog],
    parallel: ParallelMap,
    *,
    may_merge: bool,
) -> tuple[list[Finding], dict[Topic, Sizes]]:
    """End the generations that are gone, note lost coverage, expire, and last of all merge.

    Returns the findings of open gaps and of clear history, and the sizes of the histories that are
    not among `loaded`.
    """
    live = {topic.name: topic for topic in topics}
    gaps: list[Finding] = []
    others: list[PartitionCatalog] = []
    merging: list[tuple[PartitionCatalog, Policy]] = []
    # Even a run that was told to stop must not exit as if there were no gap.
    unstoppable, cancellation = ParallelMap(threads=context.threads), parallel.cancellation
    store = context.catalog.store
    try:
        protection_of, staged = load_protections(store), list(store.list(keys.STAGING))
    except OffloaderError as error:
        parallel.findings.append(finding_of(error))
        protection_of, staged = partial(load_protection, store), []

    def maintain(name: Topic) -> None:
        topic = live.get(name)
        record = topic.record if topic else context.catalog.topic(name)
        if record is None:
            return
        if topic or scope.is_gone(name):
            parallel.findings.extend(end_deleted(context, record, topic, now_millis()))
        policy, expiries = scope.policy_for(name), []
        protection = protection_of(name)
        storage_class = policy.storage_class if policy else "STANDARD"
        # A lock also withdraws what was announced, so that the grace begins again after it.
        expiring = None if protection.locks_in_force else policy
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
                        catalog.record_schema_uses()
                        rewriter = Rewriter(catalog, storage_class, cancellation)
                        parallel.findings += finish_rewriting(rewriter, protection, staged)
                        expiry = expire(rewriter, generation, expiring, now_millis())
                        expiries += [expiry] if expiry else []
                        parallel.findings += encrypt_late_copies(rewriter, protection)
                        # A note, or cron would mail it every few minutes for ever.
                        gaps.extend(
                            clear_history(catalog.head, due_key(policy, protection), Level.NOTE)
                        )
                        if key not in loaded:
                            others.append(catalog)
                        is_merged = policy and policy.merge_after is not None
                        if policy and is_merged and not protection.locks_in_force:
                            merging.append((catalog, policy))
        parallel.findings.extend(expiry_findings(expiries))

    asked = sorted(filter(scope.includes, {*scope.archived, *live}))
    unstoppable.map(maintain, asked, lambda name: name)
    parallel.findings += unstoppable.findings
    parallel.was_stopped |= unstoppable.was_stopped
    if may_merge:
        merge_histories(context, merging, parallel)
    heads = [each.head for each in others if each.head]
    return gaps, sizes_by_partition(heads, topics, scope, parallel.findings)


def finish_rewriting(
    rewriter: Rewriter, protection: Protection, staged: Sequence[Listed]
) -> list[Finding]:
    """What a crash left of a rewrite or an erasure. It makes no request if there is nothing."""
    catalog = rewriter.catalog
    if rewriter.cancellation.is_stopped:
        return []
    was_cut_short = bool(catalog.head and catalog.head.rewrite)
    finish_rewrite(catalog)
    remove_replaced_pages(catalog, now_millis())
    latest = now_millis() - to_millis(_STAGED_FOR_AT_MOST)
    ours = (each for each in staged if each.key.startswith(catalog.keys.staging))
    findings = []
    try:
        remove_staged(catalog, (each.key for each in ours if each.modified_at < latest))
    except AccessDeniedError as error:  # which must not hold up erasures and expiry
        remedy = "Allow deleting under staging/, as deploy/iam/writer.json does."
        findings.append(replace(finding_of(error, catalog.partition), remedy=remedy))
    pending = protection.pending_in(catalog.partition, catalog.generation)
    was_cut_short |= any(not each.is_recorded for each in pending)
    rewritten = finish_erasures(rewriter, protection)
    if pending and (rewritten or was_cut_short):
        findings += remove_old_versions(catalog)
    return findings


def _uncovered(
    topic: TopicState, scope: Scope, names: HoldNames
) -> dict[tuple[Topic, int], PartitionState]:
    """Its partitions with no hold and no policy, not even a disabled one, by generation."""
    if topic.generation is None or any(policy.covers(topic.name) for policy in scope.policies):
        return {}
    unheld = (state for state in topic.states if not names.present(state))
    return {(state.partition, topic.generation.number): state for state in unheld}


def clear_abandoned_uploads(store: Store) -> Iterator[Finding]:
    try:
        cleared = sum(store.abort_uploads(each, older_than=_ABANDONED_AFTER) for each in _UPLOADED)
    except OffloaderError as error:
        # A note: a bucket's lifecycle rule can do the same, and no data is at stake.
        yield Finding(
            "abandoned-uploads", Level.NOTE, f"Abandoned uploads were not cleared. {error}"
        )
        return
    if cleared:
        yield Finding("abandoned-uploads", Level.NOTE, f"Abandoned uploads cleared: {cleared:,}.")
