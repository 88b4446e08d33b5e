"""A stock client reads entries that we joined, and shows what the columns show."""

import socket
from urllib.parse import urlsplit

import pulsar
import pytest

from offloader import segment
from offloader.wire import commands_pb2 as commands
from offloader.wire.compression import Codec
from offloader.wire.entries import message_count
from offloader.wire.frames import Frame, FrameDecoder, command_of
from tests.support.entry_shapes import PUBLISHED, batch, item, pairs, plain
from tests.support.reference_rows import as_dicts, rows_of
from tests.support.topics import create_topic, internal_stats

Command = commands.Command


def publish(service_url, topic, entries):
    address = urlsplit(service_url)
    decoder = FrameDecoder(max_frame_bytes=1 << 20)
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:

        def ask(kind, body, expected, payload=b""):
            connection.sendall(Frame(command_of(kind, body), payload).encode())
            while not (reply := decoder.next_frame()):
                decoder.feed(connection.recv(65536) or pytest.fail("The broker hung up."))
            assert reply.command.type == expected, reply.command

        hello = commands.Connect(client_version=b"test", protocol_version=19)
        ask(Command.CONNECT, hello, Command.CONNECTED)
        producer = commands.Producer(topic=topic.encode(), producer_id=1, request_id=1)
        ask(Command.PRODUCER, producer, Command.PRODUCER_SUCCESS)
        for sequence, entry in enumerate(entries):
            count = message_count(entry.data)
            send = commands.Send(producer_id=1, sequence_id=sequence, num_messages=count)
            ask(Command.SEND, send, Command.SEND_RECEIPT, entry.data)


def test_the_columns_are_what_pulsar_client_shows(pulsar_urls, pulsar_client, admin, namespace):
    own = {
        "partition_key": "clé".encode(),
        "ordering_key": b"order",
        "event_time": PUBLISHED - 5,
        "properties": pairs((b"twice", b"first"), (b"once", b""), (b"twice", b"second")),
    }
    items = [item(b"own " * 50, **own), item(b"bare"), item(b"", null_value=True)]
    rows = rows_of(
        *(plain(b"value " * 50, codec, **own) for codec in Codec),
        *(batch(items, codec=codec, **own) for codec in Codec),
        batch(items, b"trailing bytes"),
        batch(items, num_messages_in_batch=1),
    )
    topic = create_topic(admin, f"{namespace}/witnessed")
    internal_stats(admin, topic)
    reader = pulsar_client.create_reader(topic, pulsar.MessageId.earliest)
    publish(pulsar_urls.service_url, topic, segment.join(rows))

    for row in as_dicts(rows):
        message = reader.read_next(60_000)
        assert message.data() == (row["value"] or b"")
        assert message.partition_key() == (row["__key"] or "")
        assert message.ordering_key().encode() == (row["__orderingKey"] or b"")
        assert message.properties() == dict(row["__properties"])
        assert message.publish_timestamp() == row["__publishTime"]
        assert message.event_timestamp() == (row["__eventTime"] or 0)
        assert message.message_id().batch_index() == row["__batchIndex"]
    reader.close()
