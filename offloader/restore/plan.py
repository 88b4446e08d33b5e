"""Looking at the archive and the target, and deciding. Nothing here writes."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from offloader.broker import Broker, PartitionStats
from offloader.catalog import live_partitions
from offloader.errors import UnknownTopicError, UsageError
from offloader.jobs.findings import Finding, Level, distinct
from offloader.positions import EARLIEST
from offloader.reading.bounds import check_range
from offloader.reading.source import Source, Tiers
from offloader.reading.unreachable import Reach
from offloader.restore.batches import uncopied_state
from offloader.restore.entries import History, RangeSize
from offloader.restore.generations import (
    choose_sources,
    fixed_histories,
    identity_of,
    most_partitions,
    refuse_own_source,
    where_history_ends,
)
from offloader.restore.options import Request
from offloader.restore.preflight import TargetState, hazards
from offloader.restore.progress import RestoreProgress
from offloader.restore.resume import NAME, Bookmark, Identity
from offloader.restore.schemas import Schemas
from offloader.topics import UNPARTITIONED, Topic
from offloader.units import now_millis

Key = TypeVar("Key")

_COMPACTOR = "__compaction"
_FIGURES = re.compile(r"[0-9][0-9.,]* ?([KMGT]i)?B?")


@dataclass(frozen=True)
class Part:
    """One partition's share of a restore."""

    partition: Topic  # of the source
    histories: list[History]  # one for each generation, oldest first
    trail: RestoreProgress
    bookmark: Bookmark
    volumes: dict[int, RangeSize]  # still to send, by generation
    prospect: TargetState
    entries_before: int  # sent by earlier attempts

    @property
    def volume(self) -> RangeSize:
        return RangeSize.total(self.volumes.values())


@dataclass(frozen=True)
class Plan:
    request: Request
    generation: int | Literal["all"]
    includes_hot: bool
    partition_count: int
    creates: bool
    schemas: dict[int, Schemas]  # by generation, oldest first
    parts: list[Part]
    findings: list[Finding]


def make_plan(tiers: Tiers, broker: Broker, request: Request, subscription_prefix: str) -> Plan:
    """Raises UsageError, with every remedy, unless the restore is safe."""
    into = request.into.base
    if request.into.index not in (UNPARTITIONED, request.topic.index):
        raise UsageError(f"Messages keep their partition, so say --into {into}.")
    tiers = replace(tiers, broker=None if request.cold_only else broker)
    record = tiers.catalog.require_topic(request.topic)
    live = live_partitions(broker, into)
    stats = {index: broker.admin.stats(into.partition(index)) for index in live}
    findings = []
    if identity := _unfinished(request, stats):
        found = choose_sources(tiers, record, request, identity.generation)
        partition_count = broker.admin.partition_count(into)
        sources = [each for each in found if each.partition.index < partition_count]
        if len(sources) < len(found):
            text = (
                f"it now has more partitions than {into}, and this restore leaves those out. "
                "For them, add as many to the target and run it again."
            )
            findings.append(Finding(Level.WARNING, text, record.name))
    else:
        sources = choose_sources(tiers, record, request, request.generation)
        identity = identity_of(record, request, sources)
        partition_count = most_partitions(broker, record, sources)
        _check_partition_count(broker, request, partition_count)
        if into == record.name and not request.append:
            refuse_own_source(tiers.catalog, broker, record, sources, live)
    check_range(request.start, request.end, [each.partition for each in sources])
    # Of a topic that the broker no longer has, `where_history_ends` tells.
    on_broker = [each for each in sources if each.created_at is not None]
    Reach(tiers, [request.topic], end=request.end).require(on_broker)

    parts = []
    for partition, own in _grouped(sources, lambda each: each.partition).items():
        target = into.partition(partition.index)
        bookmark = Bookmark(broker, target, identity, _command(request), subscription_prefix)
        known = stats.get(target.index)
        histories = fixed_histories(
            tiers, request, identity.range, own, bookmark, known, newest=sources[-1].number
        )
        trail = RestoreProgress(
            {identity.stamp_id(each.number): each.number for each in own}, target
        )
        if target.index in live:
            trail = _find_trail(broker, trail, bookmark, append=request.append)
        volumes = {h.source.number: h.measure(trail.start_in(h.source.number)) for h in histories}
        prospect = _prospect(broker, trail, RangeSize.total(volumes.values()), known)
        parts.append(Part(partition, histories, trail, bookmark, volumes, prospect, trail.entries))
    schemas = {
        number: Schemas(tiers, own, _schema_uses(parts, number))
        for number, own in _grouped(sources, lambda each: each.number).items()
    }
    findings += [
        *where_history_ends(tiers.catalog, sources, identity.range, cold_only=request.cold_only),
        *distinct(uncopied_state(tiers.catalog, sources, identity.range)),
        *(finding for each in schemas.values() for finding in each.findings(record.name)),
        *_judge(parts),
    ]
    includes_hot = any(each.created_at is not None for each in sources)
    creates = any(not part.prospect.exists for part in parts)
    return Plan(
        request,
        identity.generation,
        includes_hot,
        partition_count,
        creates,
        schemas,
        parts,
        findings,
    )


def _grouped(sources: Iterable[Source], key: Callable[[Source], Key]) -> dict[Key, list[Source]]:
    groups: dict[Key, list[Source]] = {}
    for source in sources:
        groups.setdefault(key(source), []).append(source)
    return groups


def _schema_uses(parts: Iterable[Part], generation: int) -> Iterator[tuple[int, bytes]]:
    for part in parts:
        yield from part.volumes.get(generation, RangeSize()).schema_uses


def check_again(broker: Broker, plan: Plan) -> None:
    """Only a partition that exists tells the policies of its topic, which may be older than it."""

    def as_made(part: Part) -> Part:
        stats = broker.admin.stats(part.trail.partition)
        return replace(part, prospect=_prospect(broker, part.trail, part.volume, stats))

    _judge(as_made(part) for part in plan.parts if not part.prospect.exists)


def _command(request: Request) -> str:
    words = ["offloader restore", shlex.quote(str(request.topic))]
    words += ["--into", shlex.quote(str(request.into.base)), request.wording]
    if request.generation is not None:
        words.append(f"--generation {request.generation}")
    if request.cold_only:
        words.append("--cold-only")
    return " ".join(filter(None, words))


def _unfinished(request: Request, stats: Mapping[int, PartitionStats]) -> Identity | None:
    """The restore that this command began, even if its words would now mean something else."""
    for index, partition in stats.items():
        for name, subscription in partition.subscriptions.items():
            labels = subscription.properties
            if NAME not in labels or request.topic.index not in (UNPARTITIONED, index):
                continue
            identity = Identity.decode(labels[NAME])
            is_same = (identity.source, identity.range) == (request.topic.base.url, request.range)
            if labels.get("command") == _command(request) or (
                is_same and request.generation in (None, identity.generation)
            ):
                return identity
            raise UsageError(
                f"{request.into.base} has an unfinished restore. Finish it with "
                f"`{labels.get('command')}`, or give it up with `pulsar-admin topics unsubscribe "
                f"--subscription {shlex.quote(name)} {shlex.quote(request.into.base.url)}`."
            )
    return None


def _check_partition_count(broker: Broker, request: Request, wanted: int) -> None:
    into = request.into.base
    try:
        found = broker.admin.partition_count(into)
        if not found:
            broker.admin.ledgers(into)
    except UnknownTopicError:
        return
    if found != wanted:
        raise UsageError(
            f"{into} has {found or 'no'} partitions and {request.topic.base} had "
            f"{wanted or 'none'}, so messages could not keep theirs. "
            "Name a topic that does not exist, and it is made with the right number."
        )


def _find_trail(
    broker: Broker, blank: RestoreProgress, bookmark: Bookmark, *, append: bool
) -> RestoreProgress:
    """The newest entry is looked for past the bookmark first, which spares reading the rest."""
    cursor = broker.admin.state(blank.partition).cursors.get(bookmark.subscription)
    for start in [cursor.mark_delete.next_entry(), EARLIEST] if cursor else [EARLIEST]:
        trail = replace(blank, unread=start)
        other = trail.catch_up(broker, stop_at_other=not append)
        if other and not append:
            raise UsageError(
                f"{trail.partition} has other messages, such as {other}. "
                "Restore into a new topic, or add to this one with --append."
            )
        if trail.last:
            break
    bookmark.recall(trail)
    trail.messages = trail.size = 0
    return trail


def _prospect(
    broker: Broker, trail: RestoreProgress, volume: RangeSize, stats: PartitionStats | None
) -> TargetState:
    target = trail.partition
    if stats is None:
        try:
            limits = broker.admin.inherited_limits(target)
        except UnknownTopicError as error:
            namespace = f"{target.tenant}/{target.namespace}"
            raise UsageError(
                f"The cluster has no namespace {namespace}. Make it, and its tenant if need be: "
                f"`pulsar-admin namespaces create {shlex.quote(namespace)}`."
            ) from error
        return TargetState(target, False, limits, None, volume.size, volume.oldest)
    backlogs = [
        each.backlog_size
        for each in stats.subscriptions.values()
        if each.durable and each.name != _COMPACTOR and NAME not in each.properties
    ]
    # With no subscription, what earlier attempts sent must fit in the retention too.
    size = volume.size + (stats.storage_size if trail.entries and not backlogs else 0)
    limits = broker.admin.limits(target)
    return TargetState(target, True, limits, max(backlogs, default=None), size, volume.oldest)


def _judge(parts: Iterable[Part]) -> list[Finding]:
    """Each cause is told once, for the largest partition, whose remedy suits them all."""
    findings: list[Finding] = []
    errors: dict[str, str] = {}
    for part in sorted(parts, key=lambda part: -part.prospect.size):
        if part.trail.entries and part.trail.last is None:
            text = (
                "this restore was done before, and the broker has since deleted its messages. "
                "To have them again, restore into a new topic."
            )
            findings.append(Finding(Level.WARNING, text, part.trail.partition.base))
        if part.volume.messages or part.volume.chunks:
            for finding in hazards(part.prospect, now_millis()):
                if finding.level is Level.ERROR:
                    errors.setdefault(_FIGURES.sub("", finding.text), finding.text)
                else:
                    findings.append(finding)
    if errors:
        raise UsageError(" ".join(errors.values()))
    return distinct(findings)
