"""Who may have which topic. The broker decides, and its word holds for a few seconds."""

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import Protocol

from offloader.errors import OffloaderError, UnknownTopicError
from offloader.gateway.kafka.recent import Recent
from offloader.gateway.pulsar.cold_only import NoBroker
from offloader.gateway.pulsar.permissions import (
    BrokerPermissions,
    NotAuthenticatedError,
    hello_with,
)
from offloader.gateway.pulsar.routes import Cluster
from offloader.topics import Topic

__all__ = ["Access", "Gatekeeper", "GroupDeniedError", "NotAuthenticatedError", "TopicDeniedError"]

TRUST_SECONDS = 5.0
_QUESTIONS_AT_ONCE = 64
_ANY_SUBSCRIPTION = ""


class TopicDeniedError(OffloaderError):
    """The broker does not let the client's token consume the topic."""


class GroupDeniedError(OffloaderError):
    """It may consume the topic, but not under a subscription with the group's name."""


class Permissions(Protocol):
    async def authenticate(self) -> None:
        """Raises NotAuthenticatedError unless the token is accepted."""

    async def may_consume(self, topic: Topic, subscription: str) -> bool: ...

    def close(self) -> None: ...


class _ColdOnlyPermissions:
    """The gateway's own token opens the whole archive."""

    def __init__(self, cluster: NoBroker, token: bytes | None) -> None:
        self._is_accepted = partial(cluster.admits, hello_with(token))

    async def authenticate(self) -> None:
        if not self._is_accepted():
            raise NotAuthenticatedError("The client did not show the gateway's token, by SASL.")

    async def may_consume(self, topic: Topic, subscription: str) -> bool:
        return True

    def close(self) -> None:
        pass


class _Answers:
    """What has lately been said of one token. All connections that show it share this."""

    def __init__(self, token: bytes | None, permissions: Permissions) -> None:
        self.token = token
        self.connections = 0
        self._permissions = permissions
        self._of_token = Recent[None, None](lambda _: permissions.authenticate(), TRUST_SECONDS)
        self._of_topics = Recent[tuple[Topic, str], bool](
            lambda asked: permissions.may_consume(*asked), TRUST_SECONDS
        )

    async def authenticate(self) -> None:
        await self._of_token.get(None)

    async def may_consume(self, topic: Topic, subscription: str) -> bool:
        return await self._of_topics.get((topic, subscription))

    def close(self) -> None:
        self._of_token.close()
        self._of_topics.close()
        self._permissions.close()


class Gatekeeper:
    """One for a gateway. Each connection makes an `Access` with it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._answers: dict[bytes | None, _Answers] = {}

    def enter(self, token: bytes | None) -> _Answers:
        if token not in self._answers:
            self._answers[token] = _Answers(token, self._permissions(token))
        self._answers[token].connections += 1
        return self._answers[token]

    def leave(self, answers: _Answers) -> None:
        answers.connections -= 1
        if not answers.connections:
            self._answers.pop(answers.token).close()

    def _permissions(self, token: bytes | None) -> Permissions:
        if isinstance(self._cluster, NoBroker):
            return _ColdOnlyPermissions(self._cluster, token)
        return BrokerPermissions(self._cluster, token)


class Access:
    """What one connection may have. It is anonymous until it signs in.

    Each method raises NotAuthenticatedError if the connection must be closed, and
    BrokerUnavailableError if the broker cannot be asked, which the client should retry.
    """

    def __init__(self, gatekeeper: Gatekeeper) -> None:
        self._gatekeeper = gatekeeper
        self._answers = gatekeeper.enter(None)
        self.is_admitted = False

    async def sign_in(self, token: bytes) -> None:
        former, self._answers = self._answers, self._gatekeeper.enter(token)
        self._gatekeeper.leave(former)
        self.is_admitted = False
        await self._authenticate()

    async def admit(self) -> None:
        """Await it before each request but ApiVersions and those of SASL."""
        if not self.is_admitted:
            await self._authenticate()

    async def require(self, *topics: Topic, group: str | None = None) -> None:
        """Raises TopicDeniedError, GroupDeniedError or, for a namespace, UnknownTopicError.

        A partition stands for its whole topic. An answer is reused for a few seconds, so ask each
        time, and after a long wait ask again before anything is sent.
        """
        await self._authenticate()
        for topic in dict.fromkeys(each.base for each in topics):
            if not await self._answers.may_consume(topic, _ANY_SUBSCRIPTION):
                raise TopicDeniedError(f"The client may not consume {topic}.")
            # To a broker, a blank name is none at all.
            name = group if group is None or group.strip() else repr(group)
            if name and not await self._answers.may_consume(topic, name):
                raise GroupDeniedError(f"The client may not consume {topic} as {group!r}.")

    async def allowed(self, topics: Iterable[Topic], *, group: str | None = None) -> list[Topic]:
        """Those that `require` would pass, in order. The broker is asked about many at once."""

        async def is_allowed(topic: Topic) -> bool:
            try:
                await self.require(topic, group=group)
            except (TopicDeniedError, GroupDeniedError, UnknownTopicError):
                return False
            return True

        await self._authenticate()
        listed, passed = list(topics), list[Topic]()
        for start in range(0, len(listed), _QUESTIONS_AT_ONCE):
            batch = listed[start : start + _QUESTIONS_AT_ONCE]
            answers = await asyncio.gather(*map(is_allowed, batch))
            passed += [topic for topic, is_yes in zip(batch, answers, strict=True) if is_yes]
        return passed

    def close(self) -> None:
        self._gatekeeper.leave(self._answers)

    async def _authenticate(self) -> None:
        try:
            await self._answers.authenticate()
        except NotAuthenticatedError:
            self.is_admitted = False
            raise
        self.is_admitted = True
