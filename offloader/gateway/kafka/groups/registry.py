"""The groups in the bucket, and the coordinators of those that are in use at this gateway."""

import asyncio
from collections.abc import AsyncIterator

from kio.schema.errors import ErrorCode

from offloader.catalog import groups
from offloader.catalog.groups import Group, StoredGroup
from offloader.errors import AccessDeniedError, CorruptArchiveError, UnavailableError
from offloader.gateway.kafka.directory import Directory
from offloader.gateway.kafka.failures import Failures
from offloader.gateway.kafka.groups.coordinator import Coordinator
from offloader.gateway.kafka.groups.membership import MAX_NAME_LENGTH, GroupError
from offloader.gateway.services import Services
from offloader.gateway.threads import Threads

MAX_GROUPS_IN_USE = 10_000
MAX_LARGE_GROUPS_BYTES = 128 << 20
_SMALL_GROUP_BYTES = 16 << 10  # These are always served, whatever others have taken.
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
        self._coordinators: dict[str, Coordinator] = {}
        self._large_sizes: dict[str, int] = {}

    def coordinator(self, name: str) -> Coordinator:
        """Use it at once, since one that has nothing to do ends."""
        if not 0 < len(name) <= MAX_NAME_LENGTH:
            raise GroupError(ErrorCode.invalid_group_id)
        if name not in self._coordinators:
            if len(self._coordinators) >= MAX_GROUPS_IN_USE:
                raise GroupError(ErrorCode.coordinator_not_available)
            self._coordinators[name] = Coordinator(name, self)
            self._services.spawn(self._run(name))
        return self._coordinators[name]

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
        try:
            await self._coordinators[name].run()
        finally:
            del self._coordinators[name]
            self._large_sizes.pop(name, None)

    def _make_room(self, name: str, group: Group) -> None:
        if (size := len(group.encode())) <= _SMALL_GROUP_BYTES:
            self._large_sizes.pop(name, None)
            return
        others = sum(self._large_sizes.values()) - self._large_sizes.get(name, 0)
        if others + size > MAX_LARGE_GROUPS_BYTES:
            raise UnavailableError(
                f"The groups in use here take {MAX_LARGE_GROUPS_BYTES >> 20} MiB.",
                "Spread the clients over more gateways.",
            )
        self._large_sizes[name] = size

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
