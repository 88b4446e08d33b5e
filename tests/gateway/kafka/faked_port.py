"""Real connections and handlers over logs that are made up, to inject delays and faults."""

import asyncio
import socket
import struct
from unittest.mock import Mock

import pytest

from offloader.gateway.kafka.access import TopicDeniedError
from offloader.gateway.kafka.budgets import Budget, Share
from offloader.gateway.kafka.calls import Client, Node
from offloader.gateway.kafka.connection import Connection
from offloader.gateway.kafka.dispatch import Handlers
from offloader.gateway.kafka.failures import Failures
from offloader.gateway.kafka.fetch import Fetch
from offloader.gateway.kafka.list_offsets import ListOffsets
from offloader.gateway.kafka.partitions import Partitions
from offloader.gateway.kafka.records import Records
from offloader.gateway.kafka.sasl import Sasl
from offloader.gateway.metrics import Metrics
from offloader.gateway.offsets.log import Bounds, Origin
from tests.support.fake_time import now
from tests.support.kafka import frame_of, response_in


class FakeLog:
    """Each of its records is `size` bytes that hold its offset."""

    def __init__(self, end=0, *, size=10, delay=0.0, error=None):
        self.end, self.size, self.delay, self.error = end, size, delay, error
        self.reads, self.erasures = [], 0

    async def bounds(self):
        await asyncio.sleep(self.delay)
        if self.error:
            raise self.error
        return Bounds(0, self.end)

    async def start(self):
        return (await self.bounds()).start

    async def records(self, offset, max_bytes, *, committed_only):
        self.reads.append(offset)
        origin = Origin(self.erasures, now(), is_cold=False)
        bounds = await self.bounds()
        stop = min(bounds.end, offset + max(1, max_bytes // self.size))
        return Records(self.data(range(offset, stop)), stop, bounds, origin)

    async def is_outdated(self, origin):
        return origin.view != self.erasures

    def data(self, offsets):
        return b"".join(offset.to_bytes(self.size) for offset in offsets)

    async def grown_past(self, offset):
        while self.end <= offset:
            await asyncio.sleep(0.125)


class FakePort:
    """A topic is a key of `logs`. It stands in for the directory and the clients' access too."""

    def __init__(self):
        self.logs, self.denied, self.is_admitted = {}, set(), False
        self.for_requests, self.for_responses = Budget(8 << 20), Budget(64 << 20)
        self.services = Mock(metrics=Metrics())
        partitions, failures = Partitions(self, self), Failures(self.services)
        self.apis = [*Fetch(partitions, failures).apis, *ListOffsets(partitions, failures).apis]

    async def partition(self, topic, _index):
        return topic

    def of(self, partition):
        return self.logs[partition.name]

    async def admit(self):
        self.is_admitted = True

    async def require(self, topic):
        if topic.name in self.denied:
            raise TopicDeniedError

    async def connect(self):
        near, far = socket.socketpair()
        sasl = Sasl(self, is_private=True)
        client = Client("peer", Node.at("h:1"), self, sasl, Share(self.for_responses))
        link = Link(*await asyncio.open_connection(sock=near))
        link.client = client

        async def serve():
            handlers = Handlers(self.apis, self.services.metrics)
            link.connection = Connection(client, handlers, self.for_requests)
            await link.connection.run(far, None)

        link.served = asyncio.create_task(serve())
        return link


class Link:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, request):
        frame = frame_of(request)
        self.writer.write(struct.pack(">i", len(frame)) + frame)

    async def ask(self, request):
        self.send(request)
        size = int.from_bytes(await self.reader.readexactly(4))
        return response_in(await self.reader.readexactly(size), request)


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setattr("offloader.gateway.kafka.reads.read_records", FakeLog.records)
    return FakePort()
