"""A client that is slow, greedy or gone costs a bounded amount, for a bounded time."""

import asyncio
import struct
from collections import Counter
from dataclasses import replace

import pytest
from kio.schema.api_versions.v0 import ApiVersionsRequest
from kio.schema.api_versions.v3 import ApiVersionsRequest as NamingRequest

from offloader.gateway.listener import HangUpError
from tests.gateway.kafka.asking import fetch, fetched, list_offsets
from tests.gateway.kafka.faked_port import FakeLog, port  # noqa: F401 (a fixture)
from tests.support.fake_time import now, run_in_fake_time

# ruff: noqa: F811


async def end_of(link):
    """Why the gateway hung up, if it says, and when."""
    await asyncio.wait([link.served])
    error = None if link.served.cancelled() else link.served.exception()
    return error.reason if isinstance(error, HangUpError) else error and type(error), round(now())


@pytest.mark.parametrize(
    ("is_admitted", "data", "end"),
    [
        pytest.param(False, b"", (TimeoutError, 30), id="silent"),
        pytest.param(False, b"GET / HTTP/1.1\r\n", ("garbage", 0), id="http"),
        pytest.param(False, b"\x16\x03\x01\x02\0", ("tls", 0), id="tls"),
        pytest.param(False, struct.pack(">i", 1 << 20), ("garbage", 0), id="large-stranger"),
        pytest.param(True, struct.pack(">i", 3 << 20), ("garbage", 0), id="huge"),
        pytest.param(True, struct.pack(">i", -1), ("garbage", 0), id="negative"),
        pytest.param(True, struct.pack(">ihhi", 8, 1, 3, 0), ("unsupported", 0), id="too-old"),
        pytest.param(True, struct.pack(">i", 1 << 20), ("frozen", 60), id="unfinished"),
        pytest.param(True, b"", (None, 600), id="idle"),
    ],
)
def test_a_connection_that_misbehaves_is_closed(port, is_admitted, data, end):
    async def run():
        link = await port.connect()
        await link.ask(fetch() if is_admitted else ApiVersionsRequest())
        link.writer.write(data)
        assert await end_of(link) == end
        assert await link.reader.read() == b""

    run_in_fake_time(run())
    assert port.for_requests.used == 0


def test_a_connection_does_not_keep_a_long_name_of_its_software(port):
    async def run():
        link = await port.connect()
        await link.ask(fetch())
        await link.ask(NamingRequest(client_software_name="x" * 2**20, client_software_version="1"))
        return link.client.software

    assert 0 < len(run_in_fake_time(run())) < 1000


def test_clients_that_take_no_answers_fill_a_bounded_buffer_and_others_go_on(port):
    port.logs["a"] = FakeLog(10**6, size=1 << 20)
    request = fetch(("a", 0, 0), each=50 << 20)

    async def run():
        frozen = [await port.connect() for _ in range(25)]
        for link in frozen:
            link.writer.transport.pause_reading()
            link.send(request)
            await asyncio.sleep(0.001)
        assert 0 < port.for_responses.free < port.for_responses.size / 2
        assert fetched(await (await port.connect()).ask(request))[0].records
        assert {await end_of(link) for link in frozen} == {("frozen", 60)}
        assert port.for_responses.used == 0

    run_in_fake_time(run())


def test_reads_that_end_together_take_no_more_than_the_budget(port):
    port.logs["a"] = FakeLog(10**6, size=1 << 16, delay=1)
    port.for_responses.size = 1 << 20

    async def run():
        links = [await port.connect() for _ in range(20)]
        answers = await asyncio.gather(*(link.ask(fetch(("a", 0, 0))) for link in links))
        return Counter(fetched(answer)[0].error_code.name for answer in answers)

    assert run_in_fake_time(run()) == {"none": 16, "kafka_storage_error": 4}


def test_large_requests_share_a_budget_which_small_ones_do_without(port):
    port.logs["a"] = FakeLog()

    async def run():
        links = [await port.connect() for _ in range(3)]
        for link in links[:2]:
            link.send(fetch(*(("a", index, 0) for index in range(600)), wait=5))
            await asyncio.sleep(1)
        assert await end_of(links[1]) == ("memory", 2)
        assert not links[0].served.done()
        assert (await links[2].ask(list_offsets("a", -1))).topics[0].partitions[0].offset == 0

    run_in_fake_time(run())


@pytest.mark.parametrize("who", ["client", "gateway"])
def test_a_long_poll_ends_as_soon_as_either_side_leaves(port, who):
    port.logs["a"] = FakeLog()

    async def run():
        link = await port.connect()
        link.send(fetch(("a", 0, 0), wait=20))
        await asyncio.sleep(1)
        link.writer.close() if who == "client" else link.connection.stop()
        assert await end_of(link) == (None, 1)
        await asyncio.sleep(0.01)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    run_in_fake_time(run())


def test_a_gateway_that_stops_first_answers_a_short_request(port):
    port.logs["a"] = FakeLog(7, delay=2)
    port.apis = [replace(api, is_long=False) for api in port.apis]

    async def run():
        link = await port.connect()
        asyncio.get_running_loop().call_later(1, lambda: link.connection.stop())
        assert (await link.ask(list_offsets("a", -1))).topics[0].partitions[0].offset == 7
        assert await end_of(link) == (None, 2)

    run_in_fake_time(run())
