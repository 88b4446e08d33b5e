"""The bucket as a whole: whether it answers, and which topics it had when it last did."""

import asyncio
import logging
import time
from collections.abc import Callable

from offloader.catalog import Catalog, hold_name, keys, require_marker
from offloader.errors import OffloaderError, StoreUnavailableError, UsageError
from offloader.gateway.threads import Threads
from offloader.topics import Topic

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LISTINGS = 60.0
_SECONDS_BETWEEN_RETRIES = 1.0
# The store's own retries take far longer than live traffic should wait.
_PATIENCE_SECONDS = 5.0
# `hold: auto` goes without a hold only where the broker keeps messages for a day at least.
_LONGEST_TRUST_IN_A_LISTING_SECONDS = 86_400.0


class Archive:
    def __init__(self, catalog: Catalog, threads: Threads) -> None:
        self.catalog = catalog
        self.threads = threads
        self.is_down = False
        self.hold_suffix = hold_name(catalog.store.url, "")
        self._is_understood = False
        self._topics: frozenset[Topic] = frozenset()
        self._listed_at: float | None = None
        self._doubted = asyncio.Event()

    @property
    def has_recent_listing(self) -> bool:
        age = None if self._listed_at is None else time.monotonic() - self._listed_at
        return age is not None and age < _LONGEST_TRUST_IN_A_LISTING_SECONDS

    def was_listed(self, partition: Topic) -> bool:
        return partition.base in self._topics

    def require(self) -> None:
        """Blocks until the archive is known to be in a format that this version reads."""
        if not self._is_understood:
            require_marker(self.catalog.store)
            self._is_understood = True

    async def open(self) -> None:
        """Raises if it is misconfigured. A store that is down must not keep live traffic away."""
        await self.unless_down(self.require)

    async def answers(self) -> bool:
        store = self.catalog.store
        return bool(await self.unless_down(lambda: store.size(keys.MARKER) is not None))

    async def unless_down(self, ask: Callable[[], bool | None]) -> bool | None:
        """None if the store does not answer soon."""
        if not self.is_down:
            try:
                return await asyncio.wait_for(self.threads.call(ask), _PATIENCE_SECONDS)
            except (TimeoutError, StoreUnavailableError) as error:
                self._note_outage(error)
        return None

    async def watch(self) -> None:
        """Runs for as long as the gateway does."""
        while True:
            try:
                await self.threads.call(self._list)
            except UsageError as error:
                self._is_understood = False
                log.error("%s", error)
            except Exception as error:
                self._note_outage(error)
                await asyncio.sleep(_SECONDS_BETWEEN_RETRIES)
                continue
            if self.is_down:
                log.warning("The store answers again.")
            self.is_down = False
            self._doubted.clear()
            doubted = asyncio.create_task(self._doubted.wait())
            await asyncio.wait([doubted], timeout=_SECONDS_BETWEEN_LISTINGS)
            doubted.cancel()

    def _list(self) -> None:
        started_at = time.monotonic()
        require_marker(self.catalog.store)
        self._topics, self._listed_at = frozenset(self.catalog.topics()), started_at

    def _note_outage(self, error: Exception) -> None:
        if not self.is_down:
            cause = str(error) or f"It has not answered for {_PATIENCE_SECONDS:.0f} s."
            is_bug = not isinstance(error, OffloaderError | TimeoutError)
            log.error("Only live traffic flows until the store is back. %s", cause, exc_info=is_bug)
        self.is_down = True
        self._doubted.set()
