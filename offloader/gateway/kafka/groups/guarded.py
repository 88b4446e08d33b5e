"""A group as one client may use it: only while it may consume all of the group's topics."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from kio.schema.errors import ErrorCode

from offloader.catalog.groups import Group
from offloader.errors import OffloaderError, UnknownTopicError
from offloader.gateway.kafka.access import (
    Access,
    GroupDeniedError,
    TopicDeniedError,
)
from offloader.gateway.kafka.groups.coordinator import Change, Coordinator
from offloader.gateway.kafka.groups.membership import GroupError
from offloader.gateway.kafka.groups.registry import Groups
from offloader.topics import Topic


class _UncheckedTopicsError(GroupError):
    """The group has gained topics about which the broker has yet to be asked."""

    def __init__(self, topics: set[str]) -> None:
        super().__init__(ErrorCode.coordinator_not_available)
        self.topics = topics


class GuardedGroup:
    """For one request. Every failure is a GroupError, unless the connection must be closed."""

    def __init__(self, groups: Groups, name: str, access: Access) -> None:
        self._groups = groups
        self._name = name
        self._access = access

    async def read(self) -> Group:
        return await self.apply(lambda group: group)

    async def apply(self, change: Change, member_id: str = "", *, is_poll: bool = False) -> Group:
        """See `Coordinator.apply`."""
        send = partial(Coordinator.apply, member_id=member_id, is_poll=is_poll)
        return await self._checked(send, change)

    async def heartbeat(self, check: Change, member_id: str) -> Group:
        return await self._checked(partial(Coordinator.heartbeat, member_id=member_id), check)

    async def allowed(self, topics: Iterable[Topic]) -> list[Topic]:
        with as_group_errors(self._groups, self._name):
            return await self._access.allowed(topics, group=self._name)

    async def require(self, topics: set[Topic]) -> list[Topic]:
        """One whose namespace does not exist is left out, and locks nobody out."""
        allowed = await self.allowed(topics)
        with as_group_errors(self._groups, self._name):
            for topic in topics.difference(allowed):
                with suppress(UnknownTopicError):
                    await self._access.require(topic, group=self._name)
                    allowed.append(topic)
        return allowed

    async def code_for(self, topic: Topic) -> ErrorCode:
        """What stands against this client's having an offset of the topic in this group."""
        with as_group_errors(self._groups, self._name):
            try:
                await self._access.require(topic, group=self._name)
            except TopicDeniedError:
                return ErrorCode.topic_authorization_failed
            except UnknownTopicError:
                return ErrorCode.unknown_topic_or_partition
        return ErrorCode.none

    async def has_partition(self, topic: Topic, index: int) -> bool:
        """Only for a topic that is allowed."""
        with as_group_errors(self._groups, self._name), suppress(UnknownTopicError):
            await self._groups.directory.partition(topic, index)
            return True
        return False

    async def may_see(self, group: Group) -> bool:
        try:
            await self._require(group.topics)
        except GroupError as error:
            if error.code is not ErrorCode.group_authorization_failed:
                raise
            return False
        return True

    async def _require(self, urls: Iterable[str]) -> None:
        await self.require(set(map(Topic.parse, urls)))

    async def _checked(
        self, send: Callable[[Coordinator, Change], Awaitable[Group]], change: Change
    ) -> Group:
        """The change itself looks at the topics, so that the write fences the check too."""
        topics = self._groups.latest(self._name).topics
        checked: set[str] = set()

        def if_checked(group: Group) -> Group:
            if not group.topics <= checked:
                raise _UncheckedTopicsError(group.topics)
            return change(group)

        # What was last seen may be out of date, so a refusal on that alone does not count.
        with suppress(GroupError):
            await self._require(topics)
            checked |= topics
        while True:
            try:
                group = await send(self._groups.coordinator(self._name), if_checked)
            except _UncheckedTopicsError as error:
                await self._require(error.topics)
                checked |= error.topics
            else:
                await self._require(group.topics - checked)
                return group


@contextmanager
def as_group_errors(groups: Groups, name: str | None) -> Iterator[None]:
    try:
        yield
    except (TopicDeniedError, GroupDeniedError):
        raise GroupError(ErrorCode.group_authorization_failed) from None
    except OffloaderError as error:
        raise GroupError(groups.code_of(name, error)) from error
