"""What a head keeps of its segments' schemas, so that no reader has to walk its pages."""

from collections.abc import Iterable

from offloader.catalog.documents import Document
from offloader.catalog.segment_records import Segment


class SchemaUse(Document):
    """Every segment from `first` to `last` that uses the version has this copy of it."""

    version: str  # in hex
    hash: str | None  # None: the broker no longer had it
    first: int
    last: int


SchemaUses = tuple[SchemaUse, ...]  # in the order in which they began


def with_uses_of(segments: Iterable[Segment], earlier: SchemaUses = ()) -> SchemaUses:
    """The segments are in ledger order. Only a change of meaning makes it longer."""
    uses = list(earlier)
    latest = {use.version: at for at, use in enumerate(uses)}
    for segment in segments:
        ledger = segment.ledger
        for version, digest in segment.schemas.items():
            if (at := latest.get(version)) is not None and uses[at].hash == digest:
                uses[at] = uses[at].changed(last=ledger)
            else:
                latest[version] = len(uses)
                uses.append(SchemaUse(version=version, hash=digest, first=ledger, last=ledger))
    return tuple(uses)


def copies_in(segments: Iterable[Segment | None]) -> set[tuple[str, str]]:
    """Each version in hex with the hash of a copy. A reused version has several."""
    schemas = (each.schemas.items() for each in segments if each)
    return {(version, digest) for own in schemas for version, digest in own if digest}


def unexpired(uses: SchemaUses, expired_through: int) -> SchemaUses:
    left = (use for use in uses if use.last > expired_through)
    return tuple(use.changed(first=max(use.first, expired_through + 1)) for use in left)
