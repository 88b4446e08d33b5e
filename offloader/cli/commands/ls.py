"""`offloader ls`."""

from typing import TYPE_CHECKING, Any

import click

from offloader.cli.options import examples, json_option, pass_config
from offloader.cli.output.findings import count, findings_json, show_findings
from offloader.cli.output.terminal import print_json, print_table, say, styled
from offloader.errors import UnknownTopicError
from offloader.topics import UNPARTITIONED, Topic
from offloader.units import format_size, format_time

if TYPE_CHECKING:
    from offloader.catalog import Catalog, PartitionCatalog
    from offloader.config import Config

Listing = dict[str, Any]


@click.command(
    epilog=examples("offloader ls", "offloader ls 'acme/shop/*'", "offloader ls acme/shop/orders")
)
@click.argument("names", metavar="[TOPICS]...", nargs=-1)
@json_option
@pass_config
def ls(config: "Config", names: tuple[str, ...], as_json: bool) -> None:
    """List what is cold: the topics, or one topic's segments. Needs no broker."""
    from offloader.catalog import Catalog, require_manifest
    from offloader.cli.archived_topics import find_archived
    from offloader.jobs.findings import exit_code
    from offloader.jobs.parallel import ParallelMap
    from offloader.store import open_store

    fanout = ParallelMap()
    with open_store(config.store) as store:
        require_manifest(store)
        catalog = Catalog(store)
        topics = find_archived(catalog, names) if names else sorted(catalog.topics())
        is_one = len(names) == 1 and topics == [Topic.parse(names[0])]
        if is_one:
            generations = _generations(catalog, topics[0], with_segments=True)
        else:
            listed = fanout.map(lambda each: _generations(catalog, each), topics, lambda each: each)
            generations = [generation for each in listed for generation in each]
    if as_json:
        print_json({"generations": generations, "findings": findings_json(fanout.findings)})
    elif is_one:
        for generation in generations:
            _show_segments(generation)
    elif generations:
        _show_topics(generations)
    elif not fanout.findings:
        say("Nothing is cold yet.")
    show_findings(fanout.findings)
    raise click.exceptions.Exit(exit_code(fanout.findings, anything_worked=bool(generations)))


def _generations(catalog: "Catalog", topic: Topic, *, with_segments: bool = False) -> list[Listing]:
    from offloader.catalog import Totals

    record = catalog.require_topic(topic)
    listings = []
    for generation in record.generations:
        partitions = [
            catalog.partition(partition, generation.number)
            for partition in record.partitions(generation)
            if topic.index in (UNPARTITIONED, partition.index)
        ]
        heads = [each.head for each in partitions if each.head]
        if partitions:
            listings.append(
                {
                    "topic": topic.base,
                    "generation": generation.number,
                    "partition_count": generation.partition_count,
                    "created_at": min(generation.created_at.values()),
                    "ended_at": generation.ended_at,
                    **Totals.of(head.totals for head in heads).model_dump(),
                    "gaps": sum(len(head.all_gaps) for head in heads),
                }
                | ({"partitions": list(map(_partition, partitions))} if with_segments else {})
            )
    if not listings:
        raise UnknownTopicError(f"{topic.base} has no partition {topic.index} in the archive.")
    return listings


def _partition(catalog: "PartitionCatalog") -> Listing:
    head, store = catalog.head, catalog.store
    return {
        "partition": catalog.partition,
        "started_at": head and head.started_at,
        "expired_through": head.expired_through if head and head.expired_through >= 0 else None,
        "compacted_before_start": bool(head and head.compacted_before_start),
        "compacted": head.compacted.model_dump() | {"url": f"{store.url}/{catalog.keys.compacted}"}
        if head and head.compacted
        else None,
        "gaps": [gap.model_dump() for gap in head.all_gaps] if head else [],
        "segments": [
            segment.model_dump() | {"url": f"{store.url}/{catalog.keys.segment(segment.ledger)}"}
            for segment in catalog.segments()
        ],
    }


def _day(millis: int | None) -> str:
    return "-" if millis is None else format_time(millis).partition(" ")[0]


def _time(millis: int | None) -> str:
    return "-" if millis is None else format_time(millis)


def _show_topics(generations: list[Listing]) -> None:
    print_table(
        ["topic", "gen", "segments", "messages", "stored", "from", "to"],
        [
            [
                f"{each['topic']}"
                + (" (deleted)" if each["ended_at"] else "")
                + (f" ({count(each['gaps'], 'gap')})" if each["gaps"] else ""),
                str(each["generation"]),
                f"{each['segments']:,}",
                f"{each['messages']:,}",
                format_size(each["size"]),
                _day(each["min_publish_time"]),
                _day(each["max_publish_time"]),
            ]
            for each in generations
        ],
        right=["gen", "segments", "messages", "stored"],
    )


def _show_segments(generation: Listing) -> None:
    deleted = f", deleted by {_time(generation['ended_at'])}" if generation["ended_at"] else ""
    for partition in generation["partitions"]:
        say(
            styled(partition["partition"], "bold"),
            f" (generation {generation['generation']}{deleted})",
        )
        if compacted := partition["compacted"]:
            entries = f"{compacted['entries']:,} in {format_size(compacted['size'])}"
            say(f"Older entries, copied from the compacted ledger: {entries}.")
        if partition["expired_through"] is not None:
            say(f"Expired or purged up to ledger {partition['expired_through']}.")
        if partition["segments"]:
            print_table(
                ["ledger", "messages", "stored", "first published", "last published"],
                [
                    [
                        str(each["ledger"]),
                        f"{each['messages']:,}",
                        format_size(each["size"]),
                        _time(each["min_publish_time"]),
                        _time(each["max_publish_time"]),
                    ]
                    for each in partition["segments"]
                ],
                right=["ledger", "messages", "stored"],
            )
        else:
            say("No segments.")
        for gap in partition["gaps"]:
            kind = "Gap" if gap["certain"] else "Possible gap"
            where = "" if gap["in_bucket"] else f" ahead of ledger {gap['before']}"
            if gap["is_partial"]:
                where = f" in ledger {gap['after'] + 1}"
            say(styled(f"{kind}{where}", "red"), f": {gap['cause']}.")
        say("")
