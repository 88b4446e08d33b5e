"""Every kind of entry comes back from the bucket as a stock reader saw it on the broker."""

import base64
import random
from contextlib import closing

import pulsar
import pytest

import offloader
from offloader.broker.admin.rest import Rest
from offloader.config import load_config
from offloader.positions import EARLIEST
from offloader.reading import chunks
from offloader.reading.partition_log import PartitionLog
from offloader.reading.partition_stream import PartitionStream
from offloader.reading.selection import Selection
from offloader.reading.tiers import find_sources, open_tiers
from offloader.segment import join
from offloader.topics import Topic
from offloader.wire.compression import Codec
from offloader.wire.entries import Entry, parse_entry, wrap_entry
from tests.support.entry_shapes import batch, field, item, outer, pairs, plain
from tests.support.mishaps import set_namespace
from tests.support.raw_producer import send_raw
from tests.support.rig import drain

NOISE = random.Random(1).randbytes(5000)


def offload(rig, topic):
    ledger = rig.seal(topic)
    rig.run()
    rig.wait_until_trimmed(topic, ledger)


def as_java_sees(line):
    def exact(name):
        if f"{name}_base64" in line:
            return base64.b64decode(line[f"{name}_base64"])
        return None if line.get(name) is None else line[name].encode()

    id_ = tuple(map(int, line["id"].split(":")))
    return id_, exact("value"), exact("key"), exact("ordering_key"), line["properties"]


def witnessed(messages):
    return [(m.id, m.value, m.key_bytes, m.ordering_key, m.properties) for m in messages]


def hot_entries(rig, topic, count):
    with (
        rig.context() as context,
        context.broker.read(Topic.parse(topic), EARLIEST) as stream,
    ):
        entries = []
        while len(entries) < count:
            entries += stream.receive(1)
        return entries


def cold_entries(rig, topic):
    with open_tiers(load_config(rig.config_path), cold_only=True) as tiers:
        [source] = find_sources(tiers, Topic.parse(topic))
        log = PartitionLog(tiers, source, EARLIEST, Selection())
        return [entry for rows in log.read() for entry in join(rows)]


def chunk(name, index, count=3, text=None):
    text = text or f"{name}{index}"
    return plain(
        text.encode(),
        producer_name=name.encode(),
        uuid=f"{name}-7".encode(),
        chunk_id=index,
        num_chunks_from_msg=count,
        total_chunk_msg_size=len(text) * count,
    )


def test_what_the_java_client_writes(rig, java):
    topic = rig.topic()
    messages = [
        None,
        b"",
        {"value": b"\xff" * 50, "key_bytes": b"\xfe\x00", "ordering_key": b"\x80\x81"},
        {"value": b"text" * 50, "key": "", "properties": {"": "", "é": "订单"}, "event_time": 5},
        {"value": b"later", "deliver_at": 4_000_000_000_000},
        {"value": b"local", "replicate_to": ["__local__"]},
    ]
    for codec in ("NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY"):
        for batch_size in (None, 4):
            with java.producer(topic, compression=codec, batch_size=batch_size) as producer:
                producer.send(*messages)
        with java.producer(topic, compression=codec, chunk_size=1000) as producer:
            producer.send({"value": NOISE, "key": "chunked"})
    before = java.read(topic)
    assert len(before) == 65

    offload(rig, topic)

    assert list(map(as_java_sees, rig.cli("read", topic).lines)) == witnessed(before)
    ours = rig.read(topic)
    assert [(m["null"], m["publish_time"], m["event_time"], m["producer"]) for m in ours] == [
        (m.value is None, m.publish_time, m.event_time, m.producer_name) for m in before
    ]


def test_odd_entries_keep_every_byte_of_their_metadata(rig):
    topic = rig.topic()
    unknown = outer().SerializeToString() + field(99, b"from the future")
    odd = [
        plain(properties=pairs((b"twice", b"1"), (b"twice", b"2"))),
        plain(properties=pairs((b"\xff", b"\xfe")), partition_key=b"\xfd"),
        plain(replicated_from=b"elsewhere", event_time=1_700_000_000_000_000_000),
        Entry(0, 0, wrap_entry(unknown, b"value")),
        batch([item(b"kept"), item(b"", compacted_out=True)]),
        plain(
            b"not a batch", num_messages_in_batch=2, properties=pairs((b"entry.format", b"kafka"))
        ),
        plain(b"not zstd", compression=Codec.ZSTD, uncompressed_size=100),
        plain(b"a bomb", compression=Codec.ZSTD, uncompressed_size=4_000_000_000),
        plain(b"last"),
    ]
    send_raw(rig, topic, odd)
    stored = hot_entries(rig, topic, len(odd))

    offload(rig, topic)

    assert [(e.position, parse_entry(e.data)) for e in cold_entries(rig, topic)] == [
        (e.position, parse_entry(e.data)) for e in stored
    ]
    lines = rig.cli("read", topic).lines
    assert [line.get("opaque") for line in lines[5:]] == ["foreign", "malformed", "oversized", None]
    assert lines[0]["properties_base64"] == [["dHdpY2U=", "MQ=="], ["dHdpY2U=", "Mg=="]]
    assert (lines[1]["key_base64"], lines[2]["event_time"]) == ("/Q==", 1_700_000_000_000_000_000)
    with pytest.raises(offloader.UnreadableEntryError, match="which is foreign"):
        rig.read(topic)
    messages = rig.read(topic, skip_unreadable=True)
    assert [message["data"] for message in messages] == [b"value"] * 4 + [b"kept", b"last"]
    assert messages[0]["properties"] == {"twice": "1"}
    assert messages[1]["key"].encode(errors="surrogateescape") == b"\xfd"


@pytest.fixture
def interleaved(rig, java):
    """Chunks of several producers over two cold ledgers and a hot one, as Java joined them."""
    topic = rig.topic()
    send_raw(rig, topic, [chunk("a", 0), chunk("b", 0), chunk("abandoned", 0), plain(b"one")])
    send_raw(rig, topic, [chunk("r", 0, text="xx"), chunk("a", 1), chunk("r", 0), chunk("r", 1)])
    rig.seal(topic)
    send_raw(rig, topic, [chunk("b", 1), chunk("a", 2), plain(b"two"), chunk("r", 2)])
    cold = rig.seal(topic)
    send_raw(rig, topic, [chunk("b", 2), plain(b"three")])
    before = java.read(topic)
    assert [m.value for m in before] == [b"one", b"a0a1a2", b"two", b"r0r1r2", b"b0b1b2", b"three"]
    rig.run()
    rig.wait_until_trimmed(topic, cold)
    return topic, witnessed(before)


def test_chunks_are_joined_from_wherever_a_reader_starts(rig, interleaved):
    topic, before = interleaved
    for index, (id_, *_) in enumerate(before):
        lines = rig.cli("read", topic, "--from", ":".join(map(str, id_))).lines
        assert list(map(as_java_sees, lines)) == before[index:]


def test_chunks_are_joined_with_no_memory_for_them_and_with_few_columns(
    rig, interleaved, monkeypatch
):
    topic, before = interleaved
    monkeypatch.setattr(chunks, "_PENDING_BYTES", 0)
    assert list(map(as_java_sees, rig.cli("read", topic).lines)) == before

    with open_tiers(load_config(rig.config_path)) as tiers:
        [source] = find_sources(tiers, Topic.parse(topic))
        stream = PartitionStream(tiers, source, EARLIEST, Selection(columns=("__key",)))
        with closing(stream):
            entries = [entry for rows in stream.read() for entry in rows["__entryId"].to_pylist()]
    assert entries == [id_.entry for id_, *_ in before]


def test_a_message_past_the_frame_limit_from_the_python_client(rig):
    topic = rig.topic()
    producer = rig.client.create_producer(topic, chunking_enabled=True)
    producer.send(NOISE * 1200, properties={"big": "yes"})
    producer.send(b"small")
    before = rig.read_stock(topic)

    offload(rig, topic)

    assert rig.read(topic) == before
    assert len(before[0]["data"]) == 6_000_000


def test_encrypted_messages_open_with_the_key_and_never_without(rig, java, jvm):
    topic = rig.topic()
    secrets = [b"secret %d" % number for number in range(4)]
    for options in ({}, {"batch_size": 4, "compression": "LZ4"}):
        with java.producer(topic, encrypted=True, **options) as producer:
            producer.send(*secrets)
    keys = pulsar.CryptoKeyReader(str(jvm.public_key), str(jvm.private_key))
    rig.client.create_producer(topic, encryption_key="key", crypto_key_reader=keys).send(b"secret")
    consume = {"crypto_failure_action": pulsar.ConsumerCryptoFailureAction.CONSUME}
    unopened = rig.read_stock(topic, **consume)
    with java.producer(topic, encrypted=True, chunk_size=1000) as producer:
        producer.send(NOISE)
    before = witnessed(java.read(topic))

    offload(rig, topic)

    assert not any(b"secret" in entry.data for entry in cold_entries(rig, topic))
    for start in (0, 6):
        arguments = [
            "--private-key",
            jvm.private_key,
            "--from",
            ":".join(map(str, before[start][0])),
        ]
        assert list(map(as_java_sees, rig.cli("read", topic, *arguments).lines)) == before[start:]
    with rig.connect(private_keys=[jvm.private_key]) as client:
        reader = client.create_reader(topic, pulsar.MessageId.earliest, crypto_key_reader=keys)
        assert [message["data"] for message in drain(reader)] == [each[1] for each in before]
    assert rig.read(topic, **consume)[:-1] == unopened
    assert {line["opaque"] for line in rig.cli("read", topic).lines} == {"encrypted"}
    with pytest.raises(offloader.UsageError, match="private_keys"):
        rig.read(topic)
    assert (
        "not a private key" in rig.cli("read", topic, "--private-key", jvm.public_key, expect=2).err
    )


def test_only_committed_messages_come_back_and_an_open_transaction_waits(rig, java):
    topic = rig.topic()
    producer = java.producer(topic)
    for name, end in ((b"committed", "commit"), (b"aborted", "abort")):
        transaction = java.begin()
        producer.send(name, name, transaction=transaction)
        producer.send(b"plain")
        getattr(transaction, end)()
    settled = rig.seal(topic)
    still_open = java.begin()
    producer.send(b"undecided", transaction=still_open)
    producer.send(b"behind it")
    waiting = rig.seal(topic)
    visible = [b"committed", b"committed", b"plain", b"plain"]
    assert rig.values(topic) == visible

    assert f"a transaction is still open in ledger {waiting}" in rig.cli("plan").text
    assert rig.run()["partitions"][0]["offloaded"] == [settled]
    rig.wait_until_trimmed(topic, settled)
    assert rig.values(topic) == visible

    still_open.commit()
    before = java.read(topic)
    assert [message.value for message in before] == [b"undecided", b"behind it"]
    offload(rig, topic)
    assert rig.values(topic) == [*visible, b"undecided", b"behind it"]


def test_a_ledger_of_markers_alone_is_proved_and_released(rig):
    topic = rig.topic()
    marker = plain(b"", marker_type=99)
    send_raw(rig, topic, [marker] * 300)
    rig.seal(topic)
    send_raw(rig, topic, [marker, plain(b"between"), marker, marker])
    assert rig.values(topic) == [b"between"]

    offload(rig, topic)

    [partition] = rig.cli("ls", topic, "--json").json["generations"][0]["partitions"]
    assert [(each["entries"], each["messages"]) for each in partition["segments"]] == [
        (300, 0),
        (4, 1),
    ]
    assert rig.values(topic) == [b"between"]


@pytest.mark.parametrize("has_room", [True, False], ids=["by a scan", "with room for one reader"])
def test_many_markers_are_told_from_lost_entries_without_a_request_for_each(
    rig, monkeypatch, has_room
):
    count = 3000 if has_room else 300
    if not has_room:
        set_namespace(rig, "maxSubscriptionsPerTopic", 2)
    topic = rig.topic()
    for _ in range(2):
        send_raw(rig, topic, [plain(), plain(marker_type=99)] * count)
        rig.seal(topic)
    asked, exchange = [], Rest.exchange
    monkeypatch.setattr(Rest, "exchange", lambda *given: asked.append(given[2]) or exchange(*given))

    with rig.connect() as client:
        assert client.scan(topic, columns=["__entryId"]).read_all()[0].to_pylist() == (
            [*range(0, 2 * count, 2)] * 2
        )

    assert sum("/entry/" in path for path in asked) < (count if has_room else 2 * count + 10)
