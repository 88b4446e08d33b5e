"""Offsets over a real broker and store."""

import asyncio

import pytest

from offloader.errors import GapError, StoreUnavailableError, UnknownTopicError
from offloader.gateway.offsets import log as offset_log
from offloader.gateway.offsets.log import OffsetOutOfRangeError
from offloader.gateway.offsets.rules import LEAST_RESERVE
from offloader.topics import Topic
from tests.support import mishaps, topics
from tests.support.entry_shapes import batch, item, pairs, plain
from tests.support.erasing import erase, merge_in
from tests.support.fault_proxy import Answer, FaultProxy
from tests.support.histories import segment_key
from tests.support.raw_producer import send_raw

heavy = pytest.mark.heavy
FIRST_EVENT = 1_700_000_000_000


def numbered(values, first=0):
    return dict(enumerate(values, first))


def cool(rig, topic):
    ledger = rig.seal(topic)
    rig.run()
    rig.wait_until_trimmed(topic, ledger)
    return ledger


def delete(rig, topic):
    rig.admin.delete(topics.topic_path(topic), params={"force": True}).raise_for_status()


def test_offsets_are_consecutive_and_outlast_a_trim_and_a_restart(rig, open_log):
    topic = rig.topic()
    log = open_log(rig, topic)
    assert log.bounds() == (0, 0)
    values = rig.publish(topic, 12, batch=5)
    assert log.messages() == numbered(values)
    values += rig.publish(topic, 3)
    cool(rig, topic)
    values += rig.publish(topic, 4, batch=2)
    assert log.messages() == numbered(values)
    log.stop()

    again = open_log(rig, topic)
    assert again.messages(max_bytes=1) == numbered(values)
    assert again.messages(7) == numbered(values[7:], 7)
    assert again.find_time(FIRST_EVENT + 6) == (6, FIRST_EVENT + 6)
    assert again.find_time(FIRST_EVENT + 16) == (16, FIRST_EVENT + 16)
    assert again.find_time(FIRST_EVENT + 19) is None
    with pytest.raises(OffsetOutOfRangeError, match="ends at offset 19"):
        again.read(20, 100)


def test_a_log_that_opens_at_its_end_amid_questions_is_sent_the_next_message(
    rig, open_log, monkeypatch
):
    monkeypatch.setattr(offset_log, "_SECONDS_BETWEEN_LOOKS", 3600)  # A look would find it anyway.
    log = open_log(rig, topic := rig.topic())

    async def ask_twice():
        first = asyncio.create_task(log.call("bounds"))
        for _ in range(5):  # until the first look has begun
            await asyncio.sleep(0)
        return await log.call("bounds"), await first

    assert log.wait(ask_twice()) == ((0, 0), (0, 0))
    waiting = log.begin(log.call("grown_past", 0))
    [value] = rig.publish(topic, 1)
    waiting.result(60)
    assert log.read(0, 100).rows["value"].to_pylist() == [value]


def test_a_long_poll_ends_with_the_next_message_and_writes_nothing(rig, open_log):
    topic = rig.topic()
    rig.publish(topic, 2, batch=2)
    log = open_log(rig, topic)
    assert log.bounds() == (0, 2)
    stored = rig.objects("gateway/")
    waiting = log.begin(log.call("grown_past", 2))
    assert log.read(2, 100).next_offset == 2
    assert not waiting.done()
    [value] = rig.publish(topic, 1)
    waiting.result(60)
    assert log.read(2, 100).rows["value"].to_pylist() == [value]
    assert rig.objects("gateway/") == stored


@heavy
def test_gateways_that_race_agree_also_with_one_that_has_no_broker(rig, open_log):
    topic = rig.topic()
    logs = [open_log(rig, topic) for _ in range(3)]
    cold, values = open_log(rig, topic, cold_only=True), []
    for number in range(6):
        values += rig.publish(topic, 7, batch=3)
        if number % 2:
            cool(rig, topic)
        asked = [log.begin(log.call("bounds")) for log in (*logs[number % 3 :], cold)]
        assert {each.result(60) for each in asked[:-1]} == {(0, len(values))}
        assert asked[-1].result(60) == (0, (number + 1) // 2 * 14)
    hot = rig.publish(topic, 3)
    assert [log.messages() for log in logs] == [numbered(values + hot)] * 3
    assert cold.messages() == numbered(values)
    ahead = cold.read(len(values) + 2, 100)
    assert (len(ahead.rows), ahead.next_offset) == (0, len(values) + 2)


@heavy
def test_hot_ledgers_are_read_again_where_the_cache_has_no_room(rig, open_log):
    topic = rig.topic()
    values = rig.ledger(topic, 300, size=10_000, batch=7)[1] + rig.publish(topic, 200, size=10_000)
    log = open_log(rig, topic, cache=1 << 20)
    assert log.messages() == numbered(values)
    assert open_log(rig, topic).messages(251) == numbered(values[251:], 251)


@heavy
def test_offsets_stay_consecutive_when_ledgers_are_trimmed_while_no_gateway_runs(rig, open_log):
    topic = rig.topic()
    values = rig.publish(topic, 5, batch=2)
    log = open_log(rig, topic)
    assert log.messages() == numbered(values)
    log.stop()
    for _ in range(2):
        values += rig.publish(topic, 3)
        cool(rig, topic)
    values += rig.publish(topic, 2)
    assert open_log(rig, topic).messages() == numbered(values)


@heavy
def test_offsets_go_on_upward_when_a_topic_is_made_again_with_partitions(rig, open_log):
    topic = rig.topic()
    rig.publish(topic, 5)
    log = open_log(rig, topic)
    assert log.bounds() == (0, 5)
    cool(rig, topic)
    delete(rig, topic)
    partition = f"{rig.topic(partitions=2, held=False)}-partition-0"
    values = rig.publish(partition, 2)
    assert open_log(rig, partition).messages() == numbered(values, 5)
    with pytest.raises(UnknownTopicError):
        log.bounds()


def chunk(number, count, name=b"p-1"):
    return plain(b"<%d>" % number, uuid=name, chunk_id=number, num_chunks_from_msg=count)


@heavy
def test_erasing_and_merging_move_no_offset(rig, open_log):
    topic = rig.topic()
    kafka = plain(
        b"records", num_messages_in_batch=4, properties=pairs((b"entry.format", b"kafka"))
    )
    first = [chunk(0, 2), chunk(1, 2), kafka, batch([item(b"a"), item(b"b")]), chunk(0, 3, b"p-2")]
    send_raw(rig, Topic.parse(topic), first)
    one = rig.seal(topic)
    second = [plain(b"c"), chunk(1, 3, b"p-2"), chunk(2, 3, b"p-2"), plain(b"d")]
    send_raw(rig, Topic.parse(topic), second)
    log = open_log(rig, topic)
    hot = log.messages()
    assert list(hot) == [0, 1, 5, 6, 7, 8, 9]
    assert [hot[offset] for offset in (0, 6, 8)] == [b"<0><1>", b"b", b"<0><1><2>"]
    assert log.messages(8) == {8: b"<0><1><2>", 9: b"d"}

    erase(rig, topic, [(one, 0, -1, -1), (one, 1, -1, -1), (one, 2, -1, -1), (one, 3, -1, 0)])
    left = {offset: hot[offset] for offset in (6, 7, 8, 9)}
    assert log.messages() == left
    two = cool(rig, topic)
    assert open_log(rig, topic).messages(max_bytes=1) == left
    with rig.context() as context:
        merge_in(context.catalog.partition(Topic.parse(topic), 1), [one, two])
    assert open_log(rig, topic).messages(8) == {8: b"<0><1><2>", 9: b"d"}
    rig.delete(*rig.objects("gateway/"))
    assert open_log(rig, topic).messages() == left


@heavy
def test_what_is_purged_is_before_the_start_and_its_offsets_are_not_used_again(rig, open_log):
    topic = rig.topic()
    log = open_log(rig, topic)
    rig.publish(topic, 5)
    assert log.bounds() == (0, 5)
    cool(rig, topic)
    rig.cli("purge", topic, "--yes")
    values = rig.publish(topic, 2)
    assert log.messages() == numbered(values, 5)
    with pytest.raises(OffsetOutOfRangeError, match="starts at offset 5"):
        log.read(4, 100)


@heavy
def test_a_ledger_that_was_served_and_lost_is_an_error_until_its_gap_is_opened(rig, open_log):
    topic = rig.topic()
    cold = rig.publish(topic, 3)
    cool(rig, topic)
    rig.publish(topic, 4)
    log = open_log(rig, topic)
    assert log.bounds() == (0, 7)
    log.stop()
    mishaps.lose(rig, topic)
    later = rig.publish(topic, 2)

    log = open_log(rig, topic)
    with pytest.raises(GapError, match="no run has recorded"):
        log.bounds()
    read = log.read(log.start(), 1 << 20)
    assert read.rows["value"].to_pylist() == cold
    assert read.bounds.end > read.next_offset
    rig.run(expect=None)
    start, end = log.bounds()
    assert start == 0
    assert 3 + LEAST_RESERVE < end < 100 + LEAST_RESERVE
    for offset in (3, 7, 100):
        with pytest.raises(GapError, match="gaps ack --pass"):
            log.read(offset, 100)
    rig.cli("gaps", "ack", "--pass", topic)
    assert open_log(rig, topic).messages() == numbered(cold) | numbered(later, end - 2)


@heavy
@pytest.mark.parametrize("was_numbered", [True, False], ids=["numbered", "not-numbered"])
def test_a_repair_keeps_offsets_and_what_it_brings_back_is_served(rig, open_log, was_numbered):
    topic, ledgers = rig.topic(), {}
    for _ in range(3):
        values = rig.publish(topic, 3)
        ledgers[cool(rig, topic)] = values
    first, second, third = ledgers.values()
    if was_numbered:
        assert open_log(rig, topic).bounds() == (0, 9)
    key = segment_key(rig, list(ledgers)[1])
    body = rig.get(key)
    rig.delete(key, *rig.objects("catalog/"))
    rig.cli("verify", "--repair", expect=None)

    log = open_log(rig, topic)
    _, end = log.bounds()
    assert log.messages(end - 3) == numbered(third, end - 3)
    with pytest.raises(GapError):
        log.read(3, 100)
    rig.put(key, body)
    rig.cli("verify", "--repair", expect=None)
    assert open_log(rig, topic).messages() == numbered(first + second) | numbered(third, end - 3)
    assert (end == 9) == was_numbered


@heavy
@pytest.mark.parametrize("is_cold", [True, False], ids=["end-known", "end-unknown"])
def test_a_new_generation_goes_on_upward(rig, open_log, is_cold):
    topic = rig.topic()
    log, cold = open_log(rig, topic), open_log(rig, topic, cold_only=True)
    rig.publish(topic, 5)
    assert log.bounds() == (0, 5)
    if is_cold:
        cool(rig, topic)
    delete(rig, topic)
    with pytest.raises(UnknownTopicError):
        log.bounds()
    rig.topic(held=False)
    values = rig.publish(topic, 2)
    base = 5 if is_cold else LEAST_RESERVE
    assert log.messages(5) == numbered(values, base)
    with pytest.raises(OffsetOutOfRangeError):
        log.read(4, 100)
    assert cold.bounds() == (base, base)
    rig.run(expect=None)
    rig.seal(topic)
    rig.run(expect=None)
    assert cold.messages() == log.messages() == numbered(values, base)


@heavy
def test_a_topic_that_is_not_offloaded_is_served_and_can_get_a_policy_later(rig, open_log):
    rig.topic("other")
    topic = rig.topic(held=False)
    log = open_log(rig, topic)
    values = rig.publish(topic, 5)
    assert log.messages() == numbered(values)
    log.stop()
    rig.wait_until_trimmed(topic, rig.seal(topic))
    values = rig.publish(topic, 2)

    log, base = open_log(rig, topic), LEAST_RESERVE
    assert log.bounds() == (base, base + 2)
    with pytest.raises(OffsetOutOfRangeError):
        log.read(2, 100)
    assert log.messages(5) == numbered(values, base)
    rig.run(expect=None)
    cool(rig, topic)
    values += rig.publish(topic, 2)
    assert log.messages() == numbered(values, base)


@heavy
def test_a_partition_that_the_broker_has_deleted_as_idle_is_empty_until_it_is_back(rig, open_log):
    rig.topic("other")
    partition = f"{rig.topic(partitions=2, held=False)}-partition-1"
    log = open_log(rig, partition)
    rig.publish(partition, 3, batch=3)
    assert log.bounds() == (0, 3)
    delete(rig, partition)
    assert log.bounds() == open_log(rig, partition).bounds() == (3, 3)
    assert log.read(3, 100).next_offset == 3
    values = rig.publish(partition, 2)
    assert log.messages(3) == numbered(values, LEAST_RESERVE)


@heavy
def test_a_terminated_topic_keeps_its_offsets_when_its_last_ledger_goes_cold(rig, open_log):
    topic = rig.topic()
    values = rig.publish(topic, 5)
    rig.admin.post(f"{topics.topic_path(topic)}/terminate").raise_for_status()
    log = open_log(rig, topic)
    assert log.messages() == numbered(values)
    rig.run()
    assert log.messages() == open_log(rig, topic, cold_only=True).messages() == numbered(values)


@heavy
def test_an_open_transaction_holds_the_end_back_and_an_abort_takes_no_offset(rig, java, open_log):
    topic = rig.topic()
    producer, log = java.producer(topic), open_log(rig, topic)
    for name, end in ((b"committed", "commit"), (b"aborted", "abort")):
        transaction = java.begin()
        producer.send(name, transaction=transaction)
        getattr(transaction, end)()
    undecided = java.begin()
    producer.send(b"undecided", transaction=undecided)
    rig.seal(topic)
    producer.send(b"behind it")
    assert log.messages() == {0: b"committed"}
    undecided.commit()
    log.grown_past(2)
    values = [b"committed", b"undecided", b"behind it"]
    assert log.messages() == numbered(values)
    cool(rig, topic)
    assert log.messages() == numbered(values)


@heavy
def test_the_open_ledger_flows_while_the_store_is_down_and_the_next_waits(rig, open_log):
    topic = rig.topic()
    values = rig.publish(topic, 2)
    with FaultProxy(rig.s3.endpoint_url) as proxy:
        rig.configure(store={"endpoint_url": proxy.url})
        log = open_log(rig, topic)
        assert log.messages() == numbered(values)
        proxy.inject(Answer(503, "ServiceUnavailable"))
        values += rig.publish(topic, 2)
        assert log.messages() == numbered(values)
        rig.seal(topic)
        values += rig.publish(topic, 2)
        with pytest.raises(StoreUnavailableError):
            log.bounds()
        with pytest.raises(StoreUnavailableError):
            log.read(4, 100)
        proxy.heal()
        log.services.storage.watch.is_down = False
        assert log.messages() == numbered(values)
