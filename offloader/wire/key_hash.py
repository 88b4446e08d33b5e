"""The hash by which a broker of Pulsar 4 divides keys among Key_Shared consumers."""

from base64 import b64decode
from contextlib import suppress

import mmh3

from offloader.wire.metadata_pb2 import MessageMetadata

HASH_RANGE_SIZE = 65_536
NO_KEY = b"NONE_KEY"


def key_hash(sticky_key: bytes) -> int:
    """Never 0, which the broker keeps to mean "no hash"."""
    return mmh3.hash(sticky_key) % HASH_RANGE_SIZE or 1


def sticky_key(metadata: MessageMetadata) -> bytes:
    """The ordering key, else the key, else the producer's name and the sequence id."""
    if metadata.HasField("ordering_key"):
        return metadata.ordering_key
    if metadata.HasField("partition_key"):
        key = _as_java_reads(metadata.partition_key)
        return binary_key(key) if metadata.partition_key_b64_encoded else key
    if metadata.HasField("producer_name") and metadata.HasField("sequence_id"):
        signed = int.from_bytes(metadata.sequence_id.to_bytes(8), signed=True)
        return b"%s-%d" % (_as_java_reads(metadata.producer_name), signed)
    return NO_KEY


def binary_key(base64: bytes) -> bytes:
    with suppress(ValueError):
        return b64decode(base64 + b"==")  # Java needs no padding
    return base64


def _as_java_reads(text: bytes) -> bytes:
    return text if text.isascii() else text.decode(errors="replace").encode()
