"""What the error codes of the binary protocol mean for the caller."""

import re
import shlex

from offloader.broker.errors import NoRoomError
from offloader.errors import AccessDeniedError, OffloaderError, UnknownTopicError, UsageError
from offloader.network.retries import TransientError
from offloader.topics import Topic
from offloader.wire import commands_pb2 as pb

_NO_ROOM = re.compile("maximum number of subscriptions|Topic reached max.* consumers limit")
_TRANSIENT_CODES = frozenset(
    {
        pb.UNKNOWN_ERROR,
        pb.METADATA_ERROR,
        pb.PERSISTENCE_ERROR,
        pb.SERVICE_NOT_READY,
        pb.CONSUMER_NOT_FOUND,
        pb.TOO_MANY_REQUESTS,
    }
)


def is_behind_cursor(reason: str) -> bool:
    """Pulsar 5 refuses such an ack, under no code of its own. Earlier brokers ignore it."""
    return "already mark-deleted position" in reason


def is_past_end(reason: str) -> bool:
    """Likewise for an ack beyond the topic's last entry."""
    return "Invalid mark deleted position" in reason


class CommandRefusedError(Exception):
    """The broker answered a command with an error."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code

    @property
    def is_for_lack_of_room(self) -> bool:
        return bool(_NO_ROOM.search(str(self)))

    def for_caller(self, purpose: str) -> Exception:
        refused = f"Pulsar refused to {purpose}: {self}."
        if self.code == pb.AUTHENTICATION_ERROR:
            return AccessDeniedError(f"{refused} Check the credentials under `pulsar`.")
        if self.code == pb.AUTHORIZATION_ERROR or "needs to be prefixed" in str(self):
            return AccessDeniedError(
                f"{refused} The role needs `consume` permission and, where subscription names "
                "must start with the role, pulsar.subscription_prefix."
            )
        if self.code == pb.TOPIC_NOT_FOUND or "Namespace not found" in str(self):
            return UnknownTopicError(f"Cannot {purpose}: there is no such topic.")
        if str(self).endswith((" listener", " listener configured")):
            return UsageError(f"{refused} Check pulsar.listener_name.")
        if self.code == pb.INVALID_TOPIC_NAME:
            return UsageError(refused)
        if self.is_for_lack_of_room:
            return NoRoomError(
                f"{refused} Raise maxSubscriptionsPerTopic or maxConsumersPerTopic, or remove a "
                "subscription that is not in use."
            )
        if self.code in _TRANSIENT_CODES:
            return TransientError(str(self))
        return OffloaderError(refused)


def raise_if_fixable(refusal: CommandRefusedError, partition: Topic) -> None:
    """For the refusals of a producer or a schema that an operator can fix."""
    namespace = shlex.quote(f"{partition.tenant}/{partition.namespace}")
    if refusal.code == pb.AUTHORIZATION_ERROR:
        raise AccessDeniedError(
            f"Pulsar refused to publish to {partition}: {refusal}. "
            "The role needs `produce` permission."
        ) from refusal
    if refusal.code in (pb.PRODUCER_HELD_BY_QUOTA, pb.PRODUCER_REFUSED_BY_QUOTA):
        raise OffloaderError(
            f"{partition} is over its backlog quota, and takes no more messages. Let its "
            "subscriptions catch up or raise the quota, then try again."
        ) from refusal
    if refusal.code == pb.INCOMPATIBLE_SCHEMA:
        raise UsageError(
            f"{partition.base} does not accept a schema: {str(refusal)[:300]}. Use a new topic, or "
            "allow it with `pulsar-admin namespaces set-schema-compatibility-strategy "
            f"--compatibility ALWAYS_COMPATIBLE {namespace}` and `pulsar-admin namespaces "
            f"set-is-allow-auto-update-schema --enable {namespace}`."
        ) from refusal
