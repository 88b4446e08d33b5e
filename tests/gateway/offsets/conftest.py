"""A gateway's logs in this process, on a loop of their own, for tests that block."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from offloader.config import load_config
from offloader.gateway.offsets.logs import OffsetLogs
from offloader.gateway.services import Services
from offloader.reading.tiers import Tiers, open_tiers
from offloader.topics import Topic


class Logs:
    """One gateway's log of one partition."""

    def __init__(self, tiers, partition, cache=64 << 20):
        self.partition = partition
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

        async def start():
            settings = SimpleNamespace(cache=cache, serve_unfiltered=False)
            self.services = Services(tiers, settings, None, None)
            self._logs = OffsetLogs(self.services)

        self.wait(start())

    def begin(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def wait(self, work):
        return self.begin(work).result(100)

    async def call(self, name, *arguments):
        return await getattr(self._logs.of(self.partition), name)(*arguments)

    def __getattr__(self, name):
        return lambda *arguments: self.wait(self.call(name, *arguments))

    def messages(self, offset=None, max_bytes=1 << 20):
        """Offset -> value, up to the end as it is now."""
        start, end = self.bounds()
        offset, found = start if offset is None else offset, {}
        while offset < end:
            read = self.read(offset, max_bytes)
            assert read.next_offset > offset
            for at, value in zip(read.offsets.tolist(), read.rows["value"], strict=True):
                assert at not in found
                assert at < read.next_offset
                found[at] = value.as_py()
            offset = read.next_offset
        return found

    def stop(self):
        async def close():
            self._logs.close()
            self.services.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        if self._thread.is_alive():
            self.wait(close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()


@pytest.fixture
def open_log():
    """`open_log(rig, topic)`, or `open_log(archive)` for one in memory. Each is a new gateway."""
    with ExitStack() as resources:

        def open_log(site, topic=None, *, cold_only=False, broker=None, **options):
            if topic is None:
                tiers = Tiers(site.catalog, broker, resources.enter_context(ThreadPoolExecutor(4)))
            else:
                config = load_config(site.config_path)
                tiers = resources.enter_context(open_tiers(config, cold_only=cold_only))
            logs = Logs(tiers, Topic.parse(topic) if topic else site.partition, **options)
            resources.callback(logs.stop)
            return logs

        yield open_log
