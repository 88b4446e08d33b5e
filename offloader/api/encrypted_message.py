"""An encrypted entry as pulsar-client shows it to a reader that consumes it without the key."""

from dataclasses import dataclass

import pulsar

from offloader.api.message import Message
from offloader.wire.entries import parse_entry
from offloader.wire.metadata_pb2 import EncryptionKey, MessageMetadata


@dataclass(frozen=True)
class WrappedKey:
    key: str
    value: bytes
    metadata: dict[str, str]


class EncryptionContext:
    def __init__(self, metadata: MessageMetadata) -> None:
        self._metadata = metadata

    def keys(self) -> list[WrappedKey]:
        return [
            WrappedKey(
                key.name.decode(errors="replace"),
                key.value,
                {
                    pair.key.decode(errors="replace"): pair.value.decode(errors="replace")
                    for pair in key.metadata
                },
            )
            for key in map(EncryptionKey.FromString, self._metadata.encryption_keys)
        ]

    def param(self) -> bytes:
        return self._metadata.encryption_param

    def algorithm(self) -> str:
        return self._metadata.encryption_algo.decode(errors="replace")

    def compression_type(self) -> pulsar.CompressionType:
        return pulsar.CompressionType(self._metadata.compression)

    def uncompressed_message_size(self) -> int:
        return self._metadata.uncompressed_size

    def batch_size(self) -> int:
        is_batch = self._metadata.HasField("num_messages_in_batch")
        return self._metadata.num_messages_in_batch if is_batch else -1

    def is_decryption_failed(self) -> bool:
        return True


class EncryptedMessage(Message):
    __slots__ = ()

    def data(self) -> bytes:
        return parse_entry(super().data()).payload

    def encryption_context(self) -> EncryptionContext:
        return EncryptionContext(parse_entry(super().data()).metadata)
