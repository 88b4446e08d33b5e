"""The catalog as a whole: topics, their generations, and schemas."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import cache
from itertools import starmap

from offloader.broker import Schema
from offloader.catalog import keys
from offloader.catalog.documents import REPAIR, Document, DocumentEditor
from offloader.catalog.generations import CreationTimes, TopicRecord
from offloader.catalog.observations import ObservationCache
from offloader.catalog.partition import PartitionCatalog
from offloader.encryption import Keyring
from offloader.errors import CorruptArchiveError, UnknownTopicError
from offloader.store import Listed, Store
from offloader.topics import Topic


class _StoredSchema(Document):
    name: str
    type: int
    data: bytes
    properties: tuple[tuple[str, str], ...]


class Catalog:
    def __init__(self, store: Store, keyring: Keyring | None = None) -> None:
        self.store = store
        self.keyring = keyring or Keyring()
        self.observations = ObservationCache(store)

    def topics(self) -> Iterator[Topic]:
        return (topic for topic, _ in self.listed_records())

    def listed_records(self) -> Iterator[tuple[Topic, Listed]]:
        for listed in self.store.list(keys.TOPICS):
            if topic := keys.topic_of(listed.key):
                yield topic, listed
            elif listed.key.endswith("/topic.json") and (stored := self.store.get(listed.key)):
                yield TopicRecord.decode(listed.key, stored.body).name, listed

    def record_of_live(
        self, topic: Topic, live: CreationTimes, listed: Listed | None
    ) -> TopicRecord | None:
        """Most records are as the first run wrote them, which a listing proves with no request."""
        first = TopicRecord(topic=topic.base.url).with_live(live, max(live) + 1)
        md5 = hashlib.md5(first.encode(), usedforsecurity=False).hexdigest()
        return first if listed and listed.md5 == md5 else self.topic(topic)

    def topic(self, topic: Topic) -> TopicRecord | None:
        return self._load(topic).value

    def require_topic(self, topic: Topic) -> TopicRecord:
        record = self.topic(topic)
        if record is None:
            raise UnknownTopicError(
                f"The archive at {self.store.url} has no topic {topic.base}. "
                "`offloader ls` lists what it has."
            )
        return record

    def edit_topic(self, topic: Topic, change: Callable[[TopicRecord], TopicRecord]) -> TopicRecord:
        blank = TopicRecord(topic=topic.base.url)
        return self._load(topic).edit(lambda record: change(record or blank))

    def partition(self, partition: Topic, generation: int) -> PartitionCatalog:
        """With its head loaded."""
        catalog = self.unloaded(partition, generation)
        catalog.load()
        return catalog

    def unloaded(self, partition: Topic, generation: int) -> PartitionCatalog:
        return PartitionCatalog(self.store, partition, generation, self.keyring, self.observations)

    def partitions(self, record: TopicRecord) -> Iterator[PartitionCatalog]:
        """Of every generation, oldest first."""
        return starmap(self.partition, record.all_partitions())

    def store_schema(self, schema: Schema) -> str:
        return _StoredSchema.model_validate(asdict(schema)).store_by_hash(self.store, keys.schema)

    def schema(self, version: bytes, digest: str) -> Schema:
        stored = _StoredSchema.load_by_hash(self.store, keys.schema(digest), digest)
        return Schema(version, stored.name, stored.type, stored.data, stored.properties)

    def _load(self, topic: Topic) -> DocumentEditor[TopicRecord]:
        key = keys.topic_record(topic)
        record = DocumentEditor(self.store, key, TopicRecord)
        # The record is written before the first segment; starting afresh would mix two histories.
        if (
            record.load() is None
            and any(self.store.list(keys.topic_data(topic), limit=1))
            and record.load() is None
        ):
            raise CorruptArchiveError(f"The catalog of {topic.base} ({key}) is missing.", REPAIR)
        return record


class CatalogSnapshot(Catalog):
    """For planning a read: each head is fetched once, and stays as it then was."""

    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog.store, catalog.keyring)
        self._partition = cache(catalog.partition)

    def partition(self, partition: Topic, generation: int) -> PartitionCatalog:
        return self._partition(partition, generation)
