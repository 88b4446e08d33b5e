"""Where everything lives under the archive's prefix. docs/internals/format.md specifies it."""

import hashlib
import re
from urllib.parse import quote, unquote

from offloader.catalog.segment_records import Segment, SegmentMetadata
from offloader.topics import UNPARTITIONED, Topic

MANIFEST = "archive.json"
TOPICS = "catalog/topics/"
HEADS = "catalog/heads/"
OBSERVED = "catalog/observed/"
DELETIONS = "catalog/deletions/"
DATA = "data/"
GAPS = "gaps/"  # beside the catalog, so that they outlive its loss
COMPACTED = "compacted/"  # not under DATA, where a query would take it for part of the log
GATEWAY = "gateway/"
# Not with the cursors, which a purge deletes. No tenant's folder begins with `_`.
OFFSETS = f"{GATEWAY}_offsets/"
NUMBERED = f"{GATEWAY}_numbered/"  # beside the offsets, so that their loss is noticed
PROTECTION = "protection/"
ERASURES = "erasures/"
STAGING = "staging/"
REPLACED = "replaced/"

_SEGMENT_NAME = re.compile(r"([0-9]{19})(?:-([0-9]{19}))?\.parquet")

# Stores that map keys to files allow 255 bytes between slashes.
_LONGEST_NAME = 200
_NAME_HASH_DIGITS = 32


def topic_record(topic: Topic) -> str:
    return f"{TOPICS}{_path(topic)}/topic.json"


def topic_of(record_key: str) -> Topic | None:
    """The inverse of `topic_record`; None if the name was too long for the key to hold."""
    names = [unquote(folder) for folder in record_key.removeprefix(TOPICS).split("/")[:-1]]
    if len(names) != 3 or not all(names):
        return None
    topic = Topic(names[0], names[1], names[2])
    return topic if topic_record(topic) == record_key else None


def topic_data(topic: Topic) -> str:
    return f"{DATA}{_path(topic)}/"


def observations_of(topic: Topic) -> str:
    """Those of its whole namespace."""
    return f"{OBSERVED}{folder_name(topic.tenant)}/{folder_name(topic.namespace)}.json"


def protection(topic: Topic) -> str:
    return f"{PROTECTION}{_path(topic)}/topic.json"


def key_check(name: str) -> str:
    return f"key-checks/{folder_name(name)}.json"


def schema(digest: str) -> str:
    return f"catalog/schemas/{digest}.json"


def sample(digest: str) -> str:
    return f"catalog/samples/{digest}.json"


def topic_cursors(topic: Topic) -> str:
    return f"{GATEWAY}{_path(topic)}/"


def cursor(partition: Topic, kind: str, subscription: str) -> str:
    folder = f"{topic_cursors(partition)}{_partition_folder(partition)}"
    return f"{folder}/{kind}/{folder_name(subscription)}.json"


def offsets(partition: Topic) -> str:
    return f"{OFFSETS}{_path(partition)}/{_partition_folder(partition.for_kafka)}/"


def numbered(partition: Topic) -> str:
    return f"{NUMBERED}{_path(partition)}/{_partition_folder(partition.for_kafka)}.json"


def is_segment(key: str) -> bool:
    return key.count("/") == 6 and ledgers_of(key) is not None


def ledgers_of(key: str) -> tuple[int, int] | None:
    """The first and the last ledger in a segment's name; None for any other object."""
    name = _SEGMENT_NAME.fullmatch(key.rpartition("/")[2])
    return (int(name[1]), int(name[2] or name[1])) if name else None


def ledger_of(key: str) -> int | None:
    """The ledger id that a segment's or a page's name starts with; None for any other object."""
    digits = key.rpartition("/")[2][:19]
    return int(digits) if len(digits) == 19 and digits.isdecimal() else None


class PartitionKeys:
    """The keys and prefixes of one partition of one generation."""

    def __init__(self, partition: Topic, generation: int) -> None:
        path = f"{_path(partition)}/g{generation:04}/{_partition_folder(partition)}"
        self.head = f"{HEADS}{path}.json"
        self.pages = f"catalog/pages/{path}/"
        self.segments = f"{DATA}{path}/"
        self.compacted = f"{COMPACTED}{path}.parquet"
        self.deletions = f"{DELETIONS}{path}/"
        self.gaps = f"{GAPS}{path}/"
        self.erasures = f"{ERASURES}{path}/"
        self.staging = f"{STAGING}{path}/"

    def gap(self, before: int) -> str:
        return f"{self.gaps}{before:019}.json"

    def deletion(self, through: int) -> str:
        return f"{self.deletions}{through:019}.json"

    def page(self, first_ledger: int, digest: str) -> str:
        return f"{self.pages}{first_ledger:019}-{digest}.json"

    def erasure(self, last_ledger: int, digest: str) -> str:
        return f"{self.erasures}{last_ledger:019}-{digest}.json"

    def segment(self, first: int, last: int | None = None) -> str:
        shared = "" if last in (None, first) else f"-{last:019}"
        return f"{self.segments}{first:019}{shared}.parquet"

    def object_of(self, segment: Segment | SegmentMetadata) -> str:
        shared = segment.shared
        return self.segment(shared.first, shared.last) if shared else self.segment(segment.ledger)

    def is_set_aside(self, key: str) -> bool:
        """Whether a key under REPLACED is of this partition."""
        return key.removeprefix(REPLACED).partition("/")[2].startswith(self.segments)


def _partition_folder(partition: Topic) -> str:
    return "unpartitioned" if partition.index == UNPARTITIONED else f"p{partition.index:05}"


def _path(topic: Topic) -> str:
    return "/".join(folder_name(name) for name in (topic.tenant, topic.namespace, topic.name))


def folder_name(name: str) -> str:
    encoded = quote(name, safe="").replace("~", "%7E")
    if encoded[0] in "._":
        # Query engines skip such folders as hidden, and `..` would leave the prefix.
        encoded = f"%{ord(encoded[0]):02X}{encoded[1:]}"
    if len(encoded) <= _LONGEST_NAME:
        return encoded
    digest = hashlib.sha256(name.encode()).hexdigest()[:_NAME_HASH_DIGITS]
    return f"{encoded[: _LONGEST_NAME - _NAME_HASH_DIGITS - 1]}~{digest}"
