"""Asking the brokers what a token may do, for a client that does not speak to them itself."""

import asyncio
import secrets
from contextlib import closing, suppress

from offloader.errors import BrokerUnavailableError, OffloaderError, UnknownTopicError
from offloader.gateway.pulsar.link import BrokerLink
from offloader.gateway.pulsar.lookups import Lookups
from offloader.gateway.pulsar.routes import Cluster, addressed_to
from offloader.gateway.threads import abandonable
from offloader.topics import Topic
from offloader.wire import commands_pb2 as pb
from offloader.wire.commands_pb2 import Command
from offloader.wire.frames import Located

_PROTOCOL_VERSION = 20
_ANSWER_SECONDS = 10.0
_SERVICE = ""  # in place of a broker's name
# The first is over the default of maxConsumerMetadataSize.
_METADATA_SIZES = (1025, 16 << 10, 1 << 20)
_TOO_MUCH_METADATA = b"metadata has a max size of"
_METADATA_STORE_FAILED = b"org.apache.pulsar.metadata.api.MetadataStoreException"


class NotAuthenticatedError(OffloaderError):
    """The client has no token that is accepted, or has one no longer."""


def hello_with(token: bytes | None) -> pb.Connect:
    hello = pb.Connect(client_version=b"offloader-gateway", protocol_version=_PROTOCOL_VERSION)
    hello.auth_method, hello.auth_data = ("none", b"") if token is None else ("token", token)
    return hello


class BrokerPermissions:
    """What the brokers say of one token, now. Nothing of theirs is changed or remembered."""

    def __init__(self, cluster: Cluster, token: bytes | None) -> None:
        self._cluster = cluster
        self._hello = hello_with(token)
        self._brokers: dict[tuple[str, str], str] = {}  # one that serves each namespace
        self._links: dict[str, asyncio.Task[BrokerLink]] = {}
        self._metadata_sizes: tuple[int, ...] = _METADATA_SIZES

    async def authenticate(self) -> None:
        """On a new connection, since a broker looks at an open one's token only once a minute."""
        (await self._dial(_SERVICE)).close()

    async def may_consume(self, topic: Topic, subscription: str) -> bool:
        """With an empty `subscription`, the rules on subscriptions' names do not apply."""
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                with suppress(BrokerUnavailableError):  # That broker may have gone since.
                    return await self._ask(topic, subscription)
                self._brokers.clear()
                return await self._ask(topic, subscription)
        except TimeoutError:
            self.close()
            raise BrokerUnavailableError(
                f"The broker did not say in {_ANSWER_SECONDS:.0f} s who may consume {topic}."
            ) from None

    def close(self) -> None:
        for dialling in self._links.values():
            dialling.add_done_callback(_abort)
        self._links.clear()
        self._brokers.clear()

    async def _ask(self, topic: Topic, subscription: str) -> bool:
        """Pulsar has no such question, so this is a SUBSCRIBE that cannot succeed.

        A broker checks the permission, and next the size of the consumer's metadata, before it
        so much as loads the topic. Only a complaint about that size counts as a yes.
        """
        if (broker := await self._broker_of(topic)) is None:
            return False
        link = await self._link_to(broker)
        sizes = self._metadata_sizes
        for index, size in enumerate(sizes):
            reply = await link.ask(Command.SUBSCRIBE, _doomed(topic, subscription, size))
            code, reason = reply.error.error, reply.error.message
            if reason.startswith(_METADATA_STORE_FAILED):  # The broker calls that a refusal too.
                raise BrokerUnavailableError(f"The broker cannot read who may consume {topic}.")
            if code in (pb.AUTHORIZATION_ERROR, pb.INVALID_TOPIC_NAME):
                return False
            # Other refusals quote the topic's or the group's name, which the client chooses.
            if code == pb.METADATA_ERROR and reason.startswith(_TOO_MUCH_METADATA):
                self._metadata_sizes = sizes[index:]
                return True
        raise OffloaderError(
            f"The broker's answer does not show who may consume {topic}: "
            f"{reason.decode(errors='replace')}.",
            "Keep its maxConsumerMetadataSize under 1 MiB.",
        )

    async def _broker_of(self, topic: Topic) -> str | None:
        """A proxy takes a SUBSCRIBE only for a broker that is named. None: no permission."""
        namespace = topic.tenant, topic.namespace
        if broker := self._brokers.get(namespace):
            return broker
        service = await self._link_to(_SERVICE)
        with closing(Lookups(self._cluster, service, self._hello)) as lookups:
            reply = await lookups.look_up(pb.Lookup(topic=topic.url.encode()))
        found = reply.lookup_response
        if found.result == found.CONNECT:
            return self._brokers.setdefault(namespace, found.url)
        refusal = reply.error if reply.type == Command.ERROR else found
        reason = refusal.message.decode(errors="replace")
        if refusal.error == pb.AUTHORIZATION_ERROR:
            return None
        if refusal.error in (pb.TOPIC_NOT_FOUND, pb.INVALID_TOPIC_NAME) or "not found" in reason:
            raise UnknownTopicError(f"There is no topic {topic}.")
        raise BrokerUnavailableError(f"Cannot look up {topic}: {reason}.")

    async def _link_to(self, broker: str) -> BrokerLink:
        dialling = self._links.get(broker)
        if dialling is None or _is_over(dialling):
            dialling = self._links[broker] = abandonable(asyncio.create_task(self._dial(broker)))
        return await asyncio.shield(dialling)

    async def _dial(self, broker: str) -> BrokerLink:
        """The link answers no PING, so the broker ends it when idle."""
        link = BrokerLink()
        answer: asyncio.Future[Command] = asyncio.get_running_loop().create_future()

        def on_frames(_block: bytes, frames: list[Located]) -> None:
            for command, *_ in frames:
                if not answer.done():
                    answer.set_result(command)
                elif link.is_awaited(command):
                    link.resolve(command)

        link.on_frames = on_frames
        try:
            await self._cluster.dial(addressed_to(self._hello, broker), link)
            if await link.wait_for(answer, timeout=_ANSWER_SECONDS):
                if answer.result().type == Command.CONNECTED:
                    return link
                if answer.result().error.error == pb.AUTHENTICATION_ERROR:
                    raise NotAuthenticatedError(
                        "The broker refused the token. It may have expired."
                        if self._hello.auth_data
                        else "The broker demands a token, and the client does not use SASL."
                    )
            raise BrokerUnavailableError("The broker did not say whether it accepts the client.")
        except BaseException:
            link.abort()
            raise


def _doomed(topic: Topic, subscription: str, metadata_size: int) -> pb.Subscribe:
    """Should a broker allow that much metadata, it still refuses a shared, compacted read."""
    return pb.Subscribe(
        topic=topic.url.encode(),
        subscription=subscription.encode(),
        consumer_id=secrets.randbits(62),
        metadata=[pb.Property(key=b"permission-check", value=b"." * metadata_size)],
        type=pb.Subscribe.SHARED,
        read_compacted=True,
        durable=False,
        force_topic_creation=False,
    )


def _link_of(dialled: asyncio.Task[BrokerLink]) -> BrokerLink | None:
    return None if dialled.cancelled() or dialled.exception() else dialled.result()


def _is_over(dialling: asyncio.Task[BrokerLink]) -> bool:
    return dialling.done() and ((link := _link_of(dialling)) is None or link.closed.done())


def _abort(dialled: asyncio.Task[BrokerLink]) -> None:
    if link := _link_of(dialled):
        link.abort()
