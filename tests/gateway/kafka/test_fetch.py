"""When a Fetch is answered, and with what, while partitions are slow or fail."""

import asyncio

import pytest
from kio.schema.errors import ErrorCode

from offloader.errors import (
    BrokerUnavailableError,
    CorruptArchiveError,
    GapError,
    StoreUnavailableError,
)
from offloader.gateway.cold.history import NotAllowedError
from offloader.gateway.kafka import reads
from offloader.gateway.offsets.log import OffsetOutOfRangeError, Origin
from tests.gateway.kafka.asking import fetch, fetched, list_offsets
from tests.gateway.kafka.faked_port import FakeLog, port  # noqa: F401 (a fixture)
from tests.support.fake_time import now, run_in_fake_time

# ruff: noqa: F811


def ask(port, request, *, meanwhile=()):
    """The answer's partitions, and the seconds that it took. `meanwhile`: times and actions."""

    async def run():
        for seconds, action in meanwhile:
            asyncio.get_running_loop().call_later(seconds, action)
        return fetched(await (await port.connect()).ask(request)), now()

    return run_in_fake_time(run())


def grow(log, count):
    return lambda: setattr(log, "end", log.end + count)


def test_at_the_end_it_waits_as_long_as_it_was_asked_to(port):
    port.logs["a"] = FakeLog(5)

    [answer], seconds = ask(port, fetch(("a", 0, 5), wait=3))

    assert (answer.records, answer.high_watermark, seconds) == (b"", 5, pytest.approx(3))


@pytest.mark.parametrize(("min_bytes", "count", "seconds"), [(1, 1, 1), (25, 3, 2), (999, 3, 9)])
def test_it_answers_once_there_are_min_bytes(port, min_bytes, count, seconds):
    port.logs |= {"a": (log := FakeLog()), "idle": FakeLog()}
    request = fetch(("a", 0, 0), ("idle", 0, 0), wait=9, min_bytes=min_bytes)

    [answer, _], took = ask(port, request, meanwhile=[(1, grow(log, 1)), (2, grow(log, 2))])

    assert answer.records == log.data(range(count))
    assert took == pytest.approx(seconds, abs=0.2)


def test_it_keeps_to_both_limits_on_bytes(port):
    port.logs |= {f"t{number}": FakeLog(1000) for number in range(30)}

    answers, _ = ask(port, fetch(*((name, 0, 0) for name in port.logs), max_bytes=1000, each=70))

    sizes = [len(each.records) for each in answers]
    assert (len(sizes), max(sizes)) == (30, 70)
    assert 900 < sum(sizes) <= 1000


def test_the_first_record_is_sent_however_large_even_if_others_were_read_sooner(port):
    port.logs |= {"large": FakeLog(5, size=5000, delay=0.01), "small": FakeLog(5)}

    answers, _ = ask(port, fetch(("large", 0, 0), ("small", 0, 0), max_bytes=1000))

    assert [len(each.records) for each in answers] == [5000, 0]


def test_partitions_that_hang_hold_up_no_other_and_do_not_look_ended(port):
    port.logs |= {f"t{number}": FakeLog(5, delay=999) for number in range(20)}
    port.logs["well"] = FakeLog(5)

    [*hung, well], seconds = ask(port, fetch(*((name, 0, 0) for name in port.logs), wait=5))

    assert (len(well.records), seconds < 0.2) == (50, True)
    assert {(each.records, each.high_watermark) for each in hung} == {(b"", -1)}


def test_a_slow_partition_gets_its_turn_beside_one_that_always_has_more(port):
    port.logs |= {"slow": (slow := FakeLog(5, delay=0.5)), "fast": FakeLog(10**6)}

    async def run():
        link = await port.connect()
        for offset in range(100):
            request = fetch(("slow", 0, 0), ("fast", 0, offset), each=10)
            if records := fetched(await link.ask(request))[0].records:
                return records
        return None

    assert run_in_fake_time(run()) == slow.data([0])
    assert slow.reads.count(0) == 1


def test_a_slow_partition_gets_its_turn_also_if_the_client_pauses_between_fetches(port):
    port.logs |= {"slow": (slow := FakeLog(5, delay=0.5)), "fast": FakeLog(10**6)}

    async def run():
        link = await port.connect()
        await link.ask(fetch(("slow", 0, 0), ("fast", 0, 0), each=10))
        await asyncio.sleep(5)
        return fetched(await link.ask(fetch(("slow", 0, 0), ("fast", 0, 1), each=10)))

    assert run_in_fake_time(run())[0].records == slow.data([0])


@pytest.mark.parametrize(
    ("log", "max_bytes"),
    [({"delay": 0.001}, 1 << 20), ({}, 2000)],
    ids=["out-of-time", "out-of-room"],
)
def test_a_thousand_busy_partitions_take_turns_in_whatever_order_they_are_named(
    port, log, max_bytes
):
    port.logs |= {f"t{number}": FakeLog(10**6, **log) for number in range(1000)}
    request = fetch(*((name, 0, 0) for name in port.logs), max_bytes=max_bytes, each=10)

    async def run():
        link, waiting = await port.connect(), set(port.logs)
        for _ in range(7):
            answers = zip(port.logs, fetched(await link.ask(request)), strict=True)
            waiting -= {name for name, answer in answers if answer.records}
        return waiting

    port.for_requests.size = 64 << 20
    assert run_in_fake_time(run()) == set()


def test_a_record_that_is_too_large_to_come_second_comes_first_in_the_next_fetch(port):
    port.logs |= {"small": FakeLog(10**6), "large": FakeLog(5, size=5000)}
    request = fetch(("small", 0, 0), ("large", 0, 0), each=10)

    async def run():
        link = await port.connect()
        return [len(fetched(await link.ask(request))[1].records) for _ in range(2)]

    assert run_in_fake_time(run()) == [0, 5000]


def test_what_was_read_ahead_is_used_only_while_it_is_new(port):
    port.logs["a"] = log = FakeLog(9)

    async def run():
        link = await port.connect()
        for offset, pause in (0, 0), (1, 2), (2, 0):
            [answer] = fetched(await link.ask(fetch(("a", 0, offset), each=10)))
            assert answer.records == log.data([offset])
            await asyncio.sleep(pause)

    run_in_fake_time(run())
    assert log.reads == [0, 1, 2, 2, 3]


def test_a_read_that_never_ends_becomes_an_error_that_clients_retry(port):
    port.logs["a"] = FakeLog(5, delay=999)

    [answer], seconds = ask(port, fetch(("a", 0, 0), wait=0.5))

    assert (answer.error_code, seconds) == (ErrorCode.kafka_storage_error, pytest.approx(10))
    port.services.report.assert_called_once()


@pytest.mark.parametrize(
    ("error", "in_fetch", "in_list_offsets"),
    [
        (GapError, "corrupt_message", "kafka_storage_error"),
        (CorruptArchiveError, "corrupt_message", "kafka_storage_error"),
        (StoreUnavailableError, "kafka_storage_error", "kafka_storage_error"),
        (ZeroDivisionError, "kafka_storage_error", "kafka_storage_error"),
        (NotAllowedError, "topic_authorization_failed", "topic_authorization_failed"),
    ],
)
def test_a_fault_is_an_error_that_resets_no_offset_and_is_logged_once(
    port, error, in_fetch, in_list_offsets
):
    port.logs |= {"bad": FakeLog(5, error=error("why")), "well": FakeLog(5)}

    async def run():
        link = await port.connect()
        for _ in range(3):
            bad, well = fetched(await link.ask(fetch(("bad", 0, 0), ("well", 0, 0))))
            assert (bad.error_code.name, bad.high_watermark) == (in_fetch, -1)
            assert (well.error_code, len(well.records)) == (ErrorCode.none, 50)
        port.services.report.assert_called_once()
        return (await link.ask(list_offsets("bad", -2))).topics[0].partitions[0]

    assert run_in_fake_time(run()).error_code.name == in_list_offsets


def test_an_outage_of_many_partitions_does_not_keep_a_gap_out_of_the_log(port):
    port.logs |= {f"t{n}": FakeLog(error=StoreUnavailableError(f"key {n}")) for n in range(200)}
    port.logs["lost"] = FakeLog(error=(gap := GapError("a gap")))

    ask(port, fetch(*((name, 0, 0) for name in port.logs)))

    reported = [call.args[1] for call in port.services.report.call_args_list]
    assert (len(reported), reported[-1]) == (21, gap)


def test_an_error_is_answered_soon_but_not_at_once(port):
    port.logs["a"] = FakeLog(error=OffsetOutOfRangeError())

    [answer], seconds = ask(port, fetch(("a", 0, 7), wait=20))

    assert (answer.error_code, seconds) == (ErrorCode.offset_out_of_range, pytest.approx(0.5))
    port.services.report.assert_not_called()


def test_nothing_is_sent_once_the_permission_is_revoked_during_the_wait(port):
    port.logs["a"] = FakeLog(5)
    request = fetch(("a", 0, 0), wait=9, min_bytes=999)

    [answer], _ = ask(port, request, meanwhile=[(1, lambda: port.denied.add("a"))])

    assert (answer.error_code, answer.records) == (ErrorCode.topic_authorization_failed, b"")


def test_records_that_have_waited_through_an_erasure_are_not_sent(port):
    port.logs |= {"erased": (log := FakeLog(5)), "other": FakeLog(5)}
    request = fetch(("erased", 0, 0), ("other", 0, 0), wait=9, min_bytes=999)
    meanwhile = [(1, lambda: setattr(log, "erasures", 1)), (2, grow(log, 1))]

    [erased, other], _ = ask(port, request, meanwhile=meanwhile)

    assert (erased.error_code, erased.records, len(other.records)) == (ErrorCode.none, b"", 50)


def test_a_read_that_began_before_an_erasure_does_not_pass_behind_a_later_one(port, monkeypatch):
    """All who ask for the same place share one read, which may have been stuck."""
    port.logs["a"] = log = FakeLog(5)
    log.erasures = 1

    async def shared(log, offset, *arguments, **options):
        read = await log.records(offset, *arguments, **options)
        return read._replace(origin=Origin(0, -60, is_cold=False)) if offset else read

    monkeypatch.setattr(reads, "read_records", shared)
    [answer], _ = ask(port, fetch(("a", 0, 0), wait=2, min_bytes=99), meanwhile=[(1, grow(log, 1))])

    assert answer.records == log.data(range(5))


def test_records_are_checked_again_if_the_check_of_others_has_held_them_up(port):
    port.logs |= {"erased": (log := FakeLog(5)), "slow": FakeLog(5)}
    port.logs["slow"].is_outdated = lambda _: asyncio.sleep(8, False)
    request = fetch(("erased", 0, 0), ("slow", 0, 0), wait=1, min_bytes=999)

    [erased, slow], _ = ask(port, request, meanwhile=[(2, lambda: setattr(log, "erasures", 1))])

    assert (erased.records, len(slow.records)) == (b"", 50)


def test_a_broker_that_hangs_after_the_wait_holds_up_many_topics_no_longer_than_one(port):
    port.logs |= {f"t{number}": FakeLog(5) for number in range(20)}
    request = fetch(*((name, 0, 0) for name in port.logs), wait=2, min_bytes=9999)

    async def hang(_topic):
        await asyncio.sleep(10)
        raise BrokerUnavailableError

    answers, seconds = ask(port, request, meanwhile=[(1, lambda: setattr(port, "require", hang))])

    assert {(each.error_code.name, each.records) for each in answers} == {
        ("kafka_storage_error", b"")
    }
    assert seconds == pytest.approx(12)


def test_the_greatest_timestamp_is_refused_and_not_taken_for_a_time(port):
    port.logs["a"] = FakeLog(5)

    async def run():
        return (await (await port.connect()).ask(list_offsets("a", -3))).topics[0].partitions[0]

    assert run_in_fake_time(run()).error_code == ErrorCode.unsupported_version
