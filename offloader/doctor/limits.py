"""The broker's policies that can defeat a hold, block producers or keep disks full."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from offloader.broker import Limits, policies
from offloader.broker.inspection import Inspector
from offloader.broker.policies import PolicyNames, Source
from offloader.doctor.results import Command, Result
from offloader.lifecycle.findings import Level
from offloader.policy.limits import retains_anything
from offloader.policy.model import Policy
from offloader.topics import Topic
from offloader.units import spell_duration, spell_size

# Runs act at half a limit. Under this, one late run on a five-minute schedule is too late.
_TOO_SHORT = timedelta(minutes=20)
_EVICTION = "consumer_backlog_eviction"
_DEFAULT_QUOTA_POLICY = "producer_request_hold"


@dataclass(frozen=True)
class _Place:
    """Where a policy is to be changed: the level that sets it, or the next that overrides it."""

    topic: Topic
    is_own: bool

    def __str__(self) -> str:
        return str(self.topic) if self.is_own else f"Namespace {self._namespace}"

    def command(self, verb: str, *options: str) -> Command:
        if self.is_own:
            return ("pulsar-admin", "topicPolicies", verb, self.topic.url, *options)
        return ("pulsar-admin", "namespaces", verb, self._namespace, *options)

    @property
    def _namespace(self) -> str:
        return f"{self.topic.tenant}/{self.topic.namespace}"


@dataclass(frozen=True)
class LimitChecks:
    inspector: Inspector
    topic: Topic
    policy: Policy
    limits: Limits

    def results(self) -> Iterator[Result]:
        if self.policy.hold:
            yield from self._ttl()
            yield from self._quotas()
            yield from self._subscription_expiry()
            yield from self._retention_after_release()
        else:
            yield from self._retention_instead_of_hold()
        yield from self._inactive_deletion()
        yield from self._built_in_offloader()

    def _place(self, names: PolicyNames) -> _Place:
        return _Place(self.topic, self.inspector.is_set_on_topic(self.topic, names))

    def _ttl(self) -> Iterator[Result]:
        if ttl := self.limits.ttl:
            place = self._place(policies.TTL)
            yield Result(
                "ttl",
                _level(ttl),
                f"{place} has a message TTL of {spell_duration(ttl)}, which passes over the hold. "
                "Messages can be lost if runs stop for half that long.",
                "Turn it off, unless consumers rely on it:",
                place.command("set-message-ttl", "--ttl" if place.is_own else "--messageTTL", "0"),
            )

    def _quotas(self) -> Iterator[Result]:
        size, age = self.limits.quota_size, self.limits.quota_age
        if size is not None:
            kind = (policies.SIZE_QUOTA, "--limit")
            level = Level.WARNING if size else Level.RISK
            yield self._quota(*kind, spell_size(size), level, self.limits.quota_size_policy)
        if age:
            kind = (policies.AGE_QUOTA, "--limitTime")
            yield self._quota(*kind, spell_duration(age), _level(age), self.limits.quota_age_policy)

    def _quota(
        self, kind: PolicyNames, flag: str, limit: str, level: Level, action: str | None
    ) -> Result:
        place = self._place(kind)
        effects = {
            None: "blocks producers or drops what is not yet copied",
            _EVICTION: "drops what is not yet copied",
        }
        return Result(
            "quota",
            level,
            f"{place} has a backlog quota of {limit}, and the hold counts as backlog. If runs "
            f"fall that far behind, the broker {effects.get(action, 'blocks producers')}.",
            "Raise it, or lift it:",
            place.command(
                "set-backlog-quota",
                *("--type", str(kind.key), flag, "-1", "--policy", action or _DEFAULT_QUOTA_POLICY),
            ),
        )

    def _subscription_expiry(self) -> Iterator[Result]:
        if expiry := self.limits.subscription_expiry:
            place = self._place(policies.SUBSCRIPTION_EXPIRY)
            yield Result(
                "subscription-expiry",
                _level(expiry),
                f"{place} expires subscriptions after {spell_duration(expiry)}, so the hold is "
                "deleted if runs stop for that long.",
                "Turn it off:",
                place.command("set-subscription-expiration-time", "--time", "0"),
            )

    def _retention_after_release(self) -> Iterator[Result]:
        if retains_anything(self.limits):
            age, size = self.limits.retention_age, self.limits.retention_size
            bounds = [spell_duration(age)] if age else []
            bounds += [spell_size(size)] if size else []
            place = self._place(policies.RETENTION)
            yield Result(
                "retention",
                Level.NOTE if bounds else Level.WARNING,
                f"{place} has {'a' if bounds else 'unlimited'} retention"
                f"{' of ' if bounds else ''}{' or '.join(bounds)}, which keeps ledgers on the "
                "bookies after they are released.",
                "Shorten it last: once all worth keeping there is cold and verified, and readers "
                "of old messages use offloader.connect() or the gateway. To turn it off:",
                place.command("set-retention", "--time", "0", "--size", "0"),
            )

    def _retention_instead_of_hold(self) -> Iterator[Result]:
        if "retention" in self.limits.unknown:
            return
        age = self.limits.retention_age
        if not retains_anything(self.limits) or (age and age < _TOO_SHORT):
            yield Result(
                "no-hold",
                Level.RISK,
                f"{self._place(policies.RETENTION)} retains little or nothing, and policy "
                f"{self.policy.name} takes no hold, so ledgers can go before they are copied.",
                "Take the hold:",
                ("offloader", "policy", "set", self.policy.name, "--hold"),
            )

    def _inactive_deletion(self) -> Iterator[Result]:
        deletion = self.inspector.inactive_deletion(self.topic)
        # Pulsar's default mode spares a topic that has a subscription, as the hold is.
        if deletion and (deletion.despite_subscriptions or not self.policy.hold):
            place = self._place(policies.INACTIVE_DELETION)
            harm = "splits its history" if self.policy.hold else "can lose what is not yet copied"
            yield Result(
                "inactive-deletion",
                Level.WARNING,
                f"{place} lets the broker delete a topic that is idle for "
                f"{spell_duration(deletion.after)}, which {harm}.",
                "Turn it off:",
                place.command(
                    "set-inactive-topic-policies",
                    "--disable-delete-while-inactive",
                    *("--max-inactive-duration", f"{deletion.after.total_seconds():.0f}s"),
                    *("--delete-mode", "delete_when_no_subscriptions"),
                ),
            )

    def _built_in_offloader(self) -> Iterator[Result]:
        trigger = self.inspector.offload_trigger(self.topic)
        if trigger is None:
            return
        place = _Place(self.topic, trigger.is_on_topic)
        command: Command = ()
        if trigger.is_on_topic:
            remedy = "Remove the topic's offload policy, unless it is what locates older ledgers:"
            command = place.command("remove-offload-policies")
            command += ("--global",) if trigger is Source.GLOBAL else ()
        elif trigger is Source.NAMESPACE:
            remedy = "Turn its threshold off:"
            command = place.command("set-offload-threshold", "--size", "-1")
        else:
            remedy = (
                "In broker.conf, set managedLedgerOffloadAutoTriggerSizeThresholdBytes=-1 and "
                "managedLedgerOffloadThresholdInSeconds=-1."
            )
        text = f"{place} also triggers Pulsar's built-in offloader, so ledgers are stored twice."
        yield Result("built-in-offloader", Level.WARNING, text, remedy, command)


def _level(limit: timedelta) -> Level:
    return Level.RISK if limit < _TOO_SHORT else Level.WARNING
