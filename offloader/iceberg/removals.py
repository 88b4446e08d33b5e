"""Which of a topic's messages were removed on purpose, and may still be in its table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from offloader.catalog import Catalog, PartitionCatalog, keys
from offloader.catalog.protection import Erasure, Protection, digest_in
from offloader.iceberg.records import TableRecord
from offloader.positions import LATEST
from offloader.store import Store
from offloader.topics import Topic

_HASH_DIGITS = 16


class Cut(NamedTuple):
    """The rows of some ledgers of one partition of one generation."""

    partition: Topic
    generation: int
    ledgers: range
    before: int | None = None  # only those published before this time


@dataclass(frozen=True)
class Removals:
    cuts: Sequence[Cut] = ()
    erasures: Sequence[Erasure] = ()
    # For the table's record, once they are carried out.
    expired: Mapping[str, int] = field(default_factory=dict)
    recorded: Sequence[str] = ()

    @classmethod
    def since(cls, done: TableRecord, catalog: Catalog, protection: Protection) -> Self:
        """`protection` was read just before: an erasure leaves that only once it has its record."""
        cuts, expired, recorded = [], {}, []
        erasures: list[Erasure] = [each for each in protection.erasing if not each.is_recorded]
        record, known = catalog.topic(done.name), set(done.erasures)
        for each in catalog.partitions(record) if record else ():
            name = f"{each.generation}:{each.partition.index}"
            if each.head and each.head.expired_through > done.expired.get(name, -1):
                expired[name] = each.head.expired_through
                cuts.append(Cut(each.partition, each.generation, range(expired[name] + 1)))
        for key in erasure_keys(catalog.store, protection):
            if (digest := digest_in(key)[:_HASH_DIGITS]) not in known:
                erasures.append(Erasure.load(catalog.store, key))
                recorded.append(digest)
        return cls(cuts, erasures, expired, recorded)

    def __bool__(self) -> bool:
        return bool(self.cuts or self.erasures)

    def noted_in(self, record: TableRecord) -> TableRecord:
        expired = {name: max(n, record.expired.get(name, -1)) for name, n in self.expired.items()}
        erasures = tuple(dict.fromkeys([*record.erasures, *self.recorded]))
        return record.changed(expired=record.expired | expired, erasures=erasures)


def unarchived(
    catalog: PartitionCatalog, *, with_rest: bool, before: int | None = None
) -> list[Cut]:
    """What a table may have read from the broker, and the archive lacks.

    That is the gaps and what went before the first run, and `with_rest` all after the last segment.
    """
    head = catalog.head
    gaps = head.all_gaps if head else []
    first = head.expired_through + 1 if head else 0
    spans = [range(max(gap.after + 1, first), gap.before) for gap in gaps]
    spans += [range(first, head.start)] if head else []
    spans += [range(head.frontier + 1 if head else 0, LATEST.ledger)] if with_rest else []
    return [Cut(catalog.partition, catalog.generation, span, before) for span in spans if span]


def erasure_keys(store: Store, protection: Protection) -> list[str]:
    """Of the topic's audit records."""
    if protection.erased_through < 0:
        return []
    path = keys.topic_data(Topic.parse(protection.topic)).removeprefix(keys.DATA)
    return [e.key for e in store.list(keys.ERASURES + path) if keys.ledger_of(e.key) is not None]
