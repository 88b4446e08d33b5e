"""Whether the store answers, and which topics the archive had when it last did."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import closing, suppress

from offloader.catalog import Catalog, keys, require_manifest
from offloader.errors import OffloaderError, StoreUnavailableError, UsageError
from offloader.gateway.threads import Threads
from offloader.topics import Topic

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LISTINGS = 60.0
_SECONDS_BETWEEN_PROBES = 10.0
_SECONDS_BETWEEN_RETRIES = 1.0
# The store's own retries take far longer than live traffic should wait.
_ANSWER_SECONDS = 5.0
# `hold: auto` goes without a hold only where the broker keeps messages for a day at least.
_LONGEST_TRUST_IN_A_LISTING_SECONDS = 86_400.0


class StoreWatch:
    def __init__(self, catalog: Catalog, threads: Threads) -> None:
        self._catalog = catalog
        self._threads = threads
        self.is_down = False
        self._knows_format = False
        self._topics: frozenset[Topic] = frozenset()
        self._listed_at = -math.inf
        self._has_failed = asyncio.Event()

    @property
    def has_recent_listing(self) -> bool:
        return time.monotonic() - self._listed_at < _LONGEST_TRUST_IN_A_LISTING_SECONDS

    def was_listed(self, partition: Topic) -> bool:
        return partition.base in self._topics

    def require_known_format(self) -> None:
        """Blocks until the archive is known to be in a format that this version reads."""
        if not self._knows_format:
            require_manifest(self._catalog.store)
            self._knows_format = True

    async def open(self) -> None:
        """Raises if it is misconfigured. A store that is down must not keep live traffic away."""
        await self.unless_down(self.require_known_format)

    async def answers(self) -> bool:
        store = self._catalog.store
        return bool(await self.unless_down(lambda: store.size(keys.MANIFEST) is not None))

    async def unless_down(self, ask: Callable[[], bool | None]) -> bool | None:
        """None if the store does not answer soon."""
        if not self.is_down:
            try:
                return await asyncio.wait_for(self._threads.call(ask), _ANSWER_SECONDS)
            except (TimeoutError, StoreUnavailableError) as error:
                self._note_outage(error)
        return None

    async def give_up_if_down(self) -> None:
        """For a gateway that is stopping: fail all that waits for a store that does not answer."""
        with suppress(OffloaderError):
            if not await self.answers():
                self._catalog.store.close()

    async def run(self) -> None:
        """Runs for as long as the gateway does."""
        # Threads of its own, since a queue of reads is no outage.
        with closing(Threads("gateway-watch")) as threads:
            while True:
                try:
                    await self._probe(threads)
                except Exception as error:
                    self._note_outage(error)
                    await asyncio.sleep(_SECONDS_BETWEEN_RETRIES)
                    continue
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS_BETWEEN_PROBES):
                        await self._has_failed.wait()

    async def _probe(self, threads: Threads) -> None:
        is_due = time.monotonic() - self._listed_at >= _SECONDS_BETWEEN_LISTINGS
        loop = asyncio.get_running_loop()
        overdue = loop.call_later(_ANSWER_SECONDS, self._note_outage, TimeoutError())
        try:
            await threads.call(require_manifest, self._catalog.store)
        except UsageError as error:
            if self._knows_format or self.is_down:
                log.error("%s", error)
            self._knows_format = is_due = False
        finally:
            overdue.cancel()
        if is_due:
            await threads.call(self._list)
        if self.is_down:
            log.warning("The store answers again.")
        self.is_down = False
        self._has_failed.clear()

    def _list(self) -> None:
        started_at = time.monotonic()
        self._topics, self._listed_at = frozenset(self._catalog.topics()), started_at

    def _note_outage(self, error: Exception) -> None:
        if not self.is_down:
            cause = str(error) or f"It has not answered for {_ANSWER_SECONDS:.0f} s."
            is_bug = not isinstance(error, OffloaderError | TimeoutError)
            log.error("Only live traffic flows until the store is back. %s", cause, exc_info=is_bug)
        self.is_down = True
        self._has_failed.set()
