"""Which offsets a partition's entries have been given. Only gateways write these objects."""

import hashlib
from bisect import bisect_left
from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple, Self

from offloader.catalog import keys
from offloader.catalog.documents import Document
from offloader.errors import CorruptArchiveError
from offloader.positions import EARLIEST, Position
from offloader.store import Store
from offloader.topics import Topic

PAGE_RANGES = 512

_NO_CHECKSUM = "0" * 64


class RangeKind(StrEnum):
    COUNTED = "counted"  # it has as many offsets as its entries take
    RESERVED = "reserved"  # any of its offsets may have been served, and nobody knows which
    GAP = "gap"  # none has been served, so entries that come back can take them


class OffsetRange(Document):
    """The offsets from `base` to `end` belong to the entries from `start` to `stop`."""

    start: Position
    stop: Position
    base: int
    end: int
    taken: int  # how many of them the entries are known to take
    kind: RangeKind = RangeKind.COUNTED
    latest: int = 0  # no message in it has a later timestamp

    @property
    def known_end(self) -> int:
        return self.base + self.taken


class OffsetPage(Document):
    ranges: tuple[OffsetRange, ...]


class OffsetPagePointer(Document):
    hash: str
    stop: Position
    end: int
    latest: int


# Both tell where their entries and their offsets end, and their latest timestamp.
RangeOrPage = OffsetRange | OffsetPagePointer


class Numbered(Document):
    """Says that a partition has been given offsets."""

    topic: str


class Identity(NamedTuple):
    """Tells a partition from an earlier one of its name."""

    generation: int  # or what a run will call it
    is_archived: bool  # a run has met that generation
    created_at: int


class OffsetHead(Document):
    topic: str
    identity: Identity
    revision: int = 0  # how often it has been written
    checksum: str = _NO_CHECKSUM
    base: int = 0  # where the offsets of this identity begin
    pages: tuple[OffsetPagePointer, ...] = ()
    recent: tuple[OffsetRange, ...] = ()  # never empty if there are pages
    # The ledger that is being served from the broker. It is counted as far as `stop`, and no
    # gateway serves an offset from `end` on.
    open: OffsetRange | None = None

    @property
    def stop(self) -> Position:
        """How far the entries are counted."""
        last = self.open or (self.recent[-1] if self.recent else None)
        return last.stop if last else EARLIEST

    @property
    def end(self) -> int:
        """The offset of the next message."""
        if self.open:
            return self.open.known_end
        return self.recent[-1].end if self.recent else self.base

    def encode(self) -> bytes:
        blank = Document.encode(self.changed(checksum=_NO_CHECKSUM))
        return blank.replace(_field(_NO_CHECKSUM), _field(hashlib.sha256(blank).hexdigest()), 1)

    def matches(self, body: bytes) -> bool:
        blank = body.replace(_field(self.checksum), _field(_NO_CHECKSUM), 1)
        return hashlib.sha256(blank).hexdigest() == self.checksum

    def with_range(self, last: OffsetRange) -> Self:
        return self.changed(recent=(*self.recent, last), open=None)


def _field(checksum: str) -> bytes:
    return f'"checksum":"{checksum}"'.encode()


class StoredHead(NamedTuple):
    head: OffsetHead
    etag: str


class OffsetCatalog:
    """One partition's objects. Every call blocks, and any thread may make it."""

    def __init__(self, store: Store, partition: Topic) -> None:
        self.topic = partition.for_kafka.url
        self._store = store
        self._partition = partition
        self._folder = keys.offsets(partition)
        self._key = f"{self._folder}head.json"
        self._marker = keys.numbered(partition)
        self._is_marked = False
        self.read_page = lru_cache(maxsize=2)(self._read_page)

    def load(self, known: StoredHead | None = None) -> StoredHead | None:
        """None if no offset was ever given out. Starting again would give them out twice."""
        if known and self._store.etag(self._key) == known.etag:
            return known
        if stored := self._read_head(known):
            self._mark()
        return stored

    def check(self) -> None:
        """Raises CorruptArchiveError if an object is lost or damaged. It writes nothing."""
        if stored := self._read_head(None):
            for page in stored.head.pages:
                self._read_page(page)

    def write(self, head: OffsetHead, former: StoredHead | None) -> StoredHead | None:
        """None unless `head` was made from `former`, and that is still there: decide again."""
        if head.revision != (former.head.revision if former else 0):
            return None
        pages, recent = head.pages, head.recent
        # A page that came before the first head would pass for a sign that the head is lost.
        while former and len(recent) > PAGE_RANGES:
            pages, recent = (*pages, self._write_page(recent[:PAGE_RANGES])), recent[PAGE_RANGES:]
        head = head.changed(pages=pages, recent=recent, revision=head.revision + 1)
        if former:
            etag = self._store.replace(self._key, head.encode(), former.etag)
        else:
            etag = self._store.create(self._key, head.encode())
        if etag is None:
            return None
        self._mark()
        stored = StoredHead(head, etag)
        return self.write(head, stored) if len(recent) > PAGE_RANGES else stored

    def with_replaced(
        self, head: OffsetHead, old: OffsetRange, new: Sequence[OffsetRange]
    ) -> OffsetHead:
        """If `old` is in a page, that is written anew."""

        def replaced(ranges: tuple[OffsetRange, ...]) -> tuple[OffsetRange, ...]:
            return tuple(each for found in ranges for each in (new if found == old else [found]))

        pages = list(head.pages)
        at = bisect_left(pages, old.end, key=lambda page: page.end)
        if at == len(pages):
            return head.changed(recent=replaced(head.recent))
        pages[at] = self._write_page(replaced(self.read_page(pages[at])))
        return head.changed(pages=tuple(pages))

    def first(self, head: OffsetHead, test: Callable[[RangeOrPage], bool]) -> OffsetRange | None:
        """The first range but the open one to pass. A page must pass if one of its ranges does."""
        for page in filter(test, head.pages):
            if found := next(filter(test, self.read_page(page)), None):
                return found
        return next(filter(test, head.recent), None)

    def _read_head(self, known: StoredHead | None) -> StoredHead | None:
        store = self._store
        if (stored := store.get(self._key)) is None:
            if not (known or store.etag(self._marker) or any(store.list(self._folder, limit=1))):
                return None
            if (stored := store.get(self._key)) is None:
                raise self._damage(f"{self._key} is missing from {store.url}.")
        try:
            head = OffsetHead.decode(self._key, stored.body)
        except CorruptArchiveError as error:
            raise self._damage(error.problem) from error
        if not head.matches(stored.body) or head.topic != self.topic:
            raise self._damage(f"{self._key} is not what was written there.")
        if known and head.revision < known.head.revision:
            raise self._damage(f"{self._key} has been replaced by an earlier version.")
        return StoredHead(head, stored.etag)

    def _mark(self) -> None:
        if not self._is_marked and self._store.etag(self._marker) is None:
            self._store.put(self._marker, Numbered(topic=self.topic).encode())
        self._is_marked = True

    def _page_key(self, digest: str) -> str:
        return f"{self._folder}pages/{digest}.json"

    def _write_page(self, ranges: tuple[OffsetRange, ...]) -> OffsetPagePointer:
        digest = OffsetPage(ranges=ranges).store_by_hash(self._store, self._page_key)
        latest = max(each.latest for each in ranges)
        return OffsetPagePointer(
            hash=digest, stop=ranges[-1].stop, end=ranges[-1].end, latest=latest
        )

    def _read_page(self, page: OffsetPagePointer) -> tuple[OffsetRange, ...]:
        try:
            return OffsetPage.load_by_hash(self._store, self._page_key(page.hash), page.hash).ranges
        except CorruptArchiveError as error:
            raise self._damage(error.problem) from error

    def _damage(self, problem: str) -> CorruptArchiveError:
        return CorruptArchiveError(
            f"{problem} It has the Kafka offsets of {self._partition}.",
            "Put its latest version back. Or stop the gateways, delete the partition's objects "
            f"under {keys.OFFSETS} and {keys.NUMBERED}, and reset its Kafka consumers, since the "
            "offsets then start again.",
        )
