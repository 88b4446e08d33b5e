"""Publishing entries as they are, without the metadata that a stock client would write anew."""

import queue
import threading
from collections import deque
from typing import Self

from offloader.broker.auth.credentials import Credentials
from offloader.broker.binary.connection import Connection
from offloader.broker.binary.pool import ConnectionPool
from offloader.broker.binary.refusals import CommandRefusedError, raise_if_fixable
from offloader.broker.binary.schemas import schema_on_the_wire
from offloader.broker.model import Schema
from offloader.config import PulsarSettings
from offloader.errors import OffloaderError
from offloader.network.retries import TransientError
from offloader.positions import Position
from offloader.topics import Topic
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command

# What a broker allows in a frame beyond maxMessageSize, less room for the SEND command.
_PADDING_BYTES = 10 * 1024 - 64
_PRODUCER_ID = 0


class ProducerLostError(OffloaderError):
    """The producer is gone. Of the entries without a receipt, the first few may be stored."""


class EntryRefusedError(OffloaderError):
    """A rule of the topic forbids this entry. Those sent after it may still be stored."""


class Producer:
    """For one thread. It never reconnects: only its caller can tell what to send again.

    A partition takes one producer of a name at a time, so holding it keeps rivals out.
    """

    def __init__(
        self,
        settings: PulsarSettings,
        credentials: Credentials,
        closed: threading.Event,
        partition: Topic,
        name: str,
        schema: Schema | None,
    ) -> None:
        self._partition = partition
        self._timeout = settings.timeout.total_seconds()
        # Shared with nobody: a broker throttles a producer by not reading its connection.
        self._connections = ConnectionPool(settings, credentials, closed)
        self._unanswered: deque[int] = deque()
        try:
            self._connection, self._sequence_id = self._connections.call(
                f"publish to {partition}", lambda timeout: self._attach(name, schema, timeout)
            )
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def max_entry_size(self) -> int:
        """The broker hangs up on a larger one, without a word."""
        return self._connection.max_message_size + _PADDING_BYTES

    def send(self, entry: bytes, *, messages: int, is_chunk: bool) -> None:
        # Deduplication goes by this counter, and would drop entries under their own sequence ids.
        self._sequence_id += 1
        self._unanswered.append(self._sequence_id)
        command = pb.Send(
            producer_id=_PRODUCER_ID,
            sequence_id=self._sequence_id,
            num_messages=messages,
            is_chunk=is_chunk,
        )
        self._connection.send(Command.SEND, command, entry)

    def receipt(self) -> Position:
        """Wait for the oldest entry that has had none, and say where it was stored."""
        try:
            answer = self._connection.producer_answers.get(timeout=self._timeout)
        except queue.Empty:
            raise ProducerLostError(f"no receipt came in {self._timeout:.0f} s") from None
        if answer is None:
            raise ProducerLostError("the connection broke")
        if answer.type == Command.CLOSE_PRODUCER:
            raise ProducerLostError("the broker closed the producer")
        if answer.type == Command.SEND_ERROR:
            reason = answer.send_error.message.decode(errors="replace")
            is_final = answer.send_error.error in (pb.NOT_ALLOWED, pb.METADATA_ERROR)
            raise EntryRefusedError(reason) if is_final else ProducerLostError(reason)
        receipt = answer.send_receipt
        if receipt.sequence_id != self._unanswered.popleft():
            raise ProducerLostError("a receipt went missing")
        if receipt.id.entry < 0:
            raise ProducerLostError("the broker dropped an entry as a duplicate")
        return Position(receipt.id.ledger, receipt.id.entry)

    def close(self) -> None:
        self._connections.close()

    def _attach(self, name: str, schema: Schema | None, timeout: float) -> tuple[Connection, int]:
        # An attempt that timed out may yet succeed, and keep the name, until its connection ends.
        self._connections.close()
        connection = self._connections.to_owner(self._partition, timeout)
        request = pb.Producer(
            topic=self._partition.url.encode(),
            producer_id=_PRODUCER_ID,
            name=name.encode(),
            # Only a claim, which a topic that requires encryption checks on each entry.
            encrypted=True,
            schema=schema_on_the_wire(schema) if schema else None,
        )
        try:
            reply = connection.request(Command.PRODUCER, request, timeout)
            return connection, reply.last_sequence_id
        except CommandRefusedError as refusal:
            if refusal.code == pb.PRODUCER_BUSY or "already connected" in str(refusal):
                raise TransientError(f"another producer is in the way: {refusal}") from refusal
            raise_if_fixable(refusal, self._partition)
            raise
