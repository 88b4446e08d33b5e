"""The columns of a segment, one row a message. docs/internals/segments.md specifies each."""

from enum import StrEnum

import pyarrow as pa

_TIME = pa.timestamp("ms", "UTC")

# `value` comes first, so that all other columns of a row group lie in one range of bytes.
ROW_SCHEMA = pa.schema(
    [
        pa.field("value", pa.binary()),
        pa.field("__key", pa.string()),
        pa.field("__properties", pa.map_(pa.string(), pa.string())),
        pa.field("__publishTime", _TIME),
        pa.field("__eventTime", _TIME),
        pa.field("__topic", pa.string(), nullable=False),
        pa.field("__ledgerId", pa.int64(), nullable=False),
        pa.field("__entryId", pa.int64(), nullable=False),
        pa.field("__batchIndex", pa.int32(), nullable=False),
        pa.field("__batchSize", pa.int32(), nullable=False),
        pa.field("__producerName", pa.string()),
        pa.field("__sequenceId", pa.int64()),
        pa.field("__orderingKey", pa.binary()),
        pa.field("__schemaVersion", pa.binary()),
        pa.field("__keyIsBase64", pa.bool_(), nullable=False),
        pa.field("__opaque", pa.string()),
        pa.field("__hidden", pa.bool_(), nullable=False),
        pa.field("__inexact", pa.bool_(), nullable=False),
        pa.field("__metadata", pa.binary()),
        pa.field("__batchMetadata", pa.binary()),
        pa.field("__brokerMetadata", pa.binary()),
        pa.field("__batchTrailer", pa.binary()),
        pa.field("__compressedSize", pa.int32()),
    ]
)

POSITION_COLUMNS = ("__ledgerId", "__entryId", "__batchIndex")


class Opaque(StrEnum):
    """Why an entry is kept whole: the values of `__opaque`."""

    CHUNK = "chunk"
    ENCRYPTED = "encrypted"
    FOREIGN = "foreign"
    MALFORMED = "malformed"
    OVERSIZED = "oversized"
