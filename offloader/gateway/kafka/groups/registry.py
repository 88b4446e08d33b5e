"""The groups in the bucket, and the coordinators of those that are in use at this gateway."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import AsyncIterator

from kio.schema.errors import ErrorCode

from offloader.catalog import groups
from offloader.catalog.groups import Group, StoredGroup
from offloader.errors import AccessDeniedError, CorruptArchiveError, OffloaderError
from offloader.gateway.kafka.directory import Directory
from offloader.gateway.kafka.failures import Failures
from offloader.gateway.kafka.groups.coordinator import Coordinator
from offloader.gateway.kafka.groups.membership import MAX_NAME_LENGTH, GroupError
from offloader.gateway.services import Services
from offloader.gateway.threads import Threads

MAX_STORED_GROUPS = 100_000
_RECOUNT_SECONDS = 60.0
MAX_GROUPS_IN_USE = 10_000
MAX_LARGE_GROUPS_BYTES = 128 << 20
_SMALL_GROUP_BYTES = 16 << 10
READ_AT_ONCE = 4  # for one request, which leaves threads for others


class Groups:
    def __init__(
        self, services: Services, directory: Directory, failures: Failures, threads: Threads
    ) -> None:
        """`threads` are not the storage's, so that no session runs out behind a queue of reads."""
        self.directory = directory
        self._failures = failures
        self._services = services
        self._store = services.storage.tiers.catalog.store
        self._threads = threads
        self._coordinators: OrderedDict[str, Coordinator] = OrderedDict()  # the last used is last
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._large_sizes: dict[str, int] = {}
        self._is_stopped = False
        self._counting = asyncio.Lock()
        self._stored_count, self._counted_at = 0, -math.inf

    def coordinator(self, name: str) -> Coordinator:
        """Use it at once, since one that has nothing to do ends."""
        if not 0 < len(name) <= MAX_NAME_LENGTH:
            raise GroupError(ErrorCode.invalid_group_id)
        if name not in self._coordinators:
            if len(self._coordinators) >= MAX_GROUPS_IN_USE:
                self._forget(next(iter(self._coordinators)))
            self._coordinators[name] = Coordinator(name, self)
            self._tasks[name] = self._services.spawn(self._run(name))
            if self._is_stopped:
                self._coordinators[name].stop()
        self._coordinators.move_to_end(name)
        return self._coordinators[name]

    def stop(self) -> None:
        """Requests are still answered, but the gateway need not wait for any group's timers."""
        self._is_stopped = True
        for coordinator in self._coordinators.values():
            coordinator.stop()

    def latest(self, name: str) -> Group:
        """As this gateway last saw it, if it has."""
        coordinator = self._coordinators.get(name)
        return coordinator.latest if coordinator else Group()

    async def all(self) -> AsyncIterator[Group]:
        keys = await self._threads.call(list, groups.group_keys(self._store))
        for start in range(0, len(keys), READ_AT_ONCE):
            batch = keys[start : start + READ_AT_ONCE]
            for group in await asyncio.gather(*map(self._unless_damaged, batch)):
                if group.exists:
                    yield group

    async def load(self, name: str) -> StoredGroup:
        stored = await self._threads.call(self._load, groups.group_key(name))
        self._make_room(name, stored.group)
        return stored

    async def save(self, group: Group, etag: str | None) -> bool:
        if etag is None:
            await self._count_new_object()
        self._make_room(group.name, group)
        return await self._threads.call(groups.save_group, self._store, group, etag)

    def code_of(self, name: str | None, error: Exception) -> ErrorCode:
        """Clients retry, unless it is the gateway's own credentials that are refused."""
        what = "list Kafka groups" if name is None else f"serve the Kafka group {name!r}"
        code = ErrorCode.coordinator_not_available
        if isinstance(error, AccessDeniedError):
            code = ErrorCode.group_authorization_failed
        return self._failures.code_of(error, f"Cannot {what}", retry=code)

    async def _run(self, name: str) -> None:
        await self._coordinators[name].run()
        self._forget(name)

    def _forget(self, name: str) -> None:
        """It loses only its timers. To refuse newcomers would let one client shut out the rest."""
        self._coordinators.pop(name).refuse_all(ErrorCode.coordinator_not_available)
        self._tasks.pop(name).cancel()
        self._large_sizes.pop(name, None)

    def _make_room(self, name: str, group: Group) -> None:
        sizes = self._large_sizes
        sizes.pop(name, None)
        if (size := len(group.encode())) > _SMALL_GROUP_BYTES:
            while sizes and sum(sizes.values()) + size > MAX_LARGE_GROUPS_BYTES:
                self._forget(max(sizes, key=sizes.__getitem__))
            sizes[name] = size

    async def _count_new_object(self) -> None:
        """Those that other gateways have made are noticed within a minute."""
        now = asyncio.get_running_loop().time
        async with self._counting:
            if now() - self._counted_at > _RECOUNT_SECONDS:
                self._stored_count = await self._threads.call(
                    groups.count_objects, self._store, MAX_STORED_GROUPS
                )
                self._counted_at = now()
        if self._stored_count >= MAX_STORED_GROUPS:
            raise OffloaderError(
                f"{groups.GROUPS} has {MAX_STORED_GROUPS:,} objects, and takes no more.",
                "Delete those of groups that nobody will use again.",
            )
        self._stored_count += 1

    async def _unless_damaged(self, key: str) -> Group:
        """Nothing says whose a damaged one is, and it must not hide everybody else's."""
        try:
            return (await self._threads.call(self._load, key)).group
        except CorruptArchiveError as error:
            self.code_of(None, error)  # for the log
            return Group()

    def _load(self, key: str) -> StoredGroup:
        self._services.storage.watch.require_known_format()
        return groups.load_group(self._store, key)
