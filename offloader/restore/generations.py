"""What a restore reads: which generations, from which tiers, and how far."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from offloader.broker import Broker, PartitionStats
from offloader.catalog import Catalog, TopicRecord, Totals, is_live
from offloader.errors import AccessDeniedError, GapError, UsageError
from offloader.jobs.findings import Finding, Level
from offloader.reading.bounds import GenerationChoice
from offloader.reading.source import Source, Tiers, find_sources, has_history
from offloader.reading.stream import end_of
from offloader.restore.entries import History
from offloader.restore.options import Range, Request
from offloader.restore.resume import Bookmark, Identity
from offloader.units import format_time


def choose_sources(
    tiers: Tiers, record: TopicRecord, request: Request, generation: GenerationChoice
) -> list[Source]:
    """Oldest generation first. With none given, there must be only one to choose."""
    try:
        sources = find_sources(tiers, request.topic, "all" if generation is None else generation)
    except AccessDeniedError as error:
        raise AccessDeniedError(
            f"{error} To restore only what is in the bucket, add --cold-only."
        ) from error
    if isinstance(generation, int):
        return sources
    # A target of the same name is where the history goes, and no part of it.
    is_target = request.into.base == record.name
    if is_target and not (sources := [each for each in sources if each.generation]):
        raise UsageError(f"The archive has nothing of {request.topic}.")
    if generation == "all":
        return sources
    on_broker = {each.number for each in sources if each.created_at is not None}
    numbers = {each.number for each in sources}
    filled = {g.number for g in record.generations if has_history(tiers.catalog, record, g)}
    choices = sorted(numbers & filled | (set() if is_target else on_broker)) or [max(numbers)]
    if len(choices) > 1:
        listed = "; ".join(_describe(tiers.catalog, sources, number) for number in choices)
        raise UsageError(
            f"{record.name} was deleted and made again: {listed}. "
            "Choose with --generation N or --generation all."
        )
    return [each for each in sources if each.number == choices[0]]


def _describe(catalog: Catalog, sources: Sequence[Source], number: int) -> str:
    own = [each for each in sources if each.number == number]
    heads = (found.head for each in own if (found := each.find_catalog(catalog)))
    totals = Totals.of(head.totals for head in heads if head)
    text = f"generation {number} has {totals.messages:,} messages in the bucket"
    if totals.min_publish_time and totals.max_publish_time:
        first, last = format_time(totals.min_publish_time), format_time(totals.max_publish_time)
        text += f", published from {first} to {last}"
    is_on_broker = any(each.created_at is not None for each in own)
    return f"{text}, and is the one on the broker" if is_on_broker else text


def identity_of(record: TopicRecord, request: Request, sources: Sequence[Source]) -> Identity:
    oldest = sources[0]
    if oldest.generation is None:
        born_at = min(each.created_at or 0 for each in sources)
    else:
        born_at = min(record.generation(oldest.generation).created_at.values())
    return Identity(record.topic, born_at, request.generation or oldest.number, request.range)


def fixed_histories(
    tiers: Tiers,
    request: Request,
    wanted: Range,
    sources: Sequence[Source],
    bookmark: Bookmark,
    stats: PartitionStats | None,
    *,
    newest: int,
) -> list[History]:
    """Of one partition. Each ends where it did when the first attempt began.

    `newest` is the last generation that is restored, in any partition.
    """
    fixed, ends, histories = bookmark.fixed_ends(stats), {}, []
    for source in sources:
        if fixed is not None and source.number not in fixed:
            continue
        # A broker that lacks the source may be another cluster's, so that is no sign of a loss.
        # A later generation is one.
        may_be_elsewhere = source.created_at is None and source.number == newest
        own = replace(tiers, broker=None) if may_be_elsewhere else tiers
        present = end_of(own, source)
        end = ends[source.number] = fixed[source.number] if fixed else present
        has_shrunk = end.is_inside_ledger and present < min(end, wanted.stop)
        if has_shrunk and not (request.cold_only or request.skip_gaps):
            raise GapError(
                f"{source.partition} has a gap: it went up to {end} when this restore began, and "
                "the broker has since lost what was not offloaded. To finish, use --skip-gaps."
            )
        stop = min(wanted.stop, end, present)
        histories.append(History(own, source, replace(wanted, stop=stop), request))
    # A later attempt without --cold-only must not stop where the bucket does.
    if not request.cold_only:
        bookmark.fix_ends(ends)
    return histories


def most_partitions(broker: Broker, record: TopicRecord, sources: Sequence[Source]) -> int:
    """The broker's topic may have gained partitions that no run has met."""
    numbers = {each.generation for each in sources if each.generation}
    counts = [record.generation(number).partition_count for number in numbers]
    if any(each.created_at is not None for each in sources):
        counts.append(broker.admin.partition_count(record.name))
    if any(counts) and not all(counts):
        raise UsageError(
            f"Only some generations of {record.name} had partitions, so their messages could not "
            "keep theirs in one topic. Restore each --generation into a topic of its own."
        )
    return max(counts)


def refuse_own_source(
    catalog: Catalog,
    broker: Broker,
    record: TopicRecord,
    sources: Sequence[Source],
    live: Mapping[int, int],
) -> None:
    newest = sources[-1]
    if newest.generation is None or is_live(
        catalog, broker, record, record.generation(newest.generation), live
    ):
        raise UsageError(
            f"{record.name} is the very topic that generation {newest.number} was copied from. "
            "Choose an earlier --generation or another topic, or repeat its messages with --append."
        )


def where_history_ends(
    catalog: Catalog, sources: Sequence[Source], wanted: Range, *, cold_only: bool
) -> Iterator[Finding]:
    """If the newest generation is read from the bucket alone, and the range may go further."""
    newest = [each for each in sources if each.number == sources[-1].number]
    if any(each.created_at is not None for each in newest):
        return
    heads = [found.head for each in newest if (found := each.find_catalog(catalog)) and found.head]
    times = [head.totals.max_publish_time for head in heads]
    ends_by_time = wanted.until is not None and all(t and wanted.until < t for t in times)
    if heads and (ends_by_time or all(wanted.stop.ledger <= head.frontier for head in heads)):
        return
    why = "as --cold-only asks" if cold_only else "since the broker does not have that generation"
    text = f"generation {newest[0].number} is read from the bucket alone, {why}. "
    if not (known := sorted(filter(None, times))):
        text += "The bucket has no messages of it."
    elif (first := format_time(known[0])) == (last := format_time(known[-1])):
        text += f"Its history there ends at {last}."
    else:
        text += f"Its history there ends between {first} and {last}, depending on the partition."
    if later := sum(ledger.entries for head in heads for ledger in head.seen):
        text += f" Later entries that a run saw and has not offloaded: {later:,}."
    yield Finding(Level.WARNING, text, newest[0].partition.base)
