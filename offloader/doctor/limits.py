"""The broker's policies that can defeat a hold, block producers or keep disks full."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from offloader.broker import Limits
from offloader.broker.admin import policies
from offloader.broker.admin.inspection import Inspector
from offloader.broker.admin.policies import PolicyLevel, PulsarPolicy
from offloader.doctor.places import Place
from offloader.doctor.results import Command, Result
from offloader.jobs.findings import Level
from offloader.offload.findings import lack_of_room
from offloader.policy.hold_choice import HoldChoice, format_burst
from offloader.policy.limits import EVICTION, TOO_SHORT, retains_between_runs
from offloader.policy.model import Policy
from offloader.topics import Topic
from offloader.units import format_duration, format_size

_DEFAULT_QUOTA_POLICY = "producer_request_hold"


@dataclass(frozen=True)
class LimitChecks:
    inspector: Inspector
    topic: Topic
    policy: Policy
    limits: Limits
    hold_choice: HoldChoice

    def results(self) -> Iterator[Result]:
        if self.hold_choice.holds:
            yield from self._ttl()
            yield from self._quotas()
            yield from self._subscription_expiry()
        elif self.policy.hold is False:
            yield from self._retention_instead_of_hold()
        elif self.hold_choice.has_room:
            namespace = f"{self.topic.tenant}/{self.topic.namespace}"
            text = f"Runs keep no hold on topics of {namespace} where {self.hold_choice.reason}."
            yield Result("hold", Level.NOTE, text)
        for finding in lack_of_room(self.topic, self.hold_choice, self.limits):
            yield Result("subscription-limit", finding.level, finding.text)
        yield from self._ttl_and_archive()
        yield from self._inactive_deletion()
        yield from self._built_in_offloader()

    def _place(self, kind: PulsarPolicy) -> Place:
        return Place.of(self.topic, self.inspector.where_to_change(self.topic, kind))

    def _ttl(self) -> Iterator[Result]:
        if ttl := self.limits.ttl:
            place = self._place(policies.TTL)
            yield Result(
                "ttl",
                _level(ttl),
                f"{place} has a message TTL of {format_duration(ttl)}, which passes over the hold. "
                "Messages can be lost if runs stop for half that long.",
                "Turn it off, unless consumers rely on it:",
                place.command("set-message-ttl", "--ttl" if place.topic else "--messageTTL", "0"),
            )

    def _ttl_and_archive(self) -> Iterator[Result]:
        if ttl := self.limits.ttl:
            name, age = self.policy.name, self.policy.expire_after
            has = f"expire_after: {format_duration(age)}" if age else "no expire_after"
            yield Result(
                "ttl-and-archive",
                Level.NOTE,
                f"{self._place(policies.TTL)} has a TTL, which does not hide the archive: the "
                f"gateway's readers get cold messages that are older than {format_duration(ttl)}. "
                f"Only expire_after removes those, and policy {name} has {has}.",
            )

    def _quotas(self) -> Iterator[Result]:
        size, age = self.limits.quota_size, self.limits.quota_age
        if size is not None:
            kind = (policies.SIZE_QUOTA, "--limit")
            level = Level.WARNING if size else Level.RISK
            yield self._quota(*kind, format_size(size), level, self.limits.quota_size_policy)
        if age:
            kind = (policies.AGE_QUOTA, "--limitTime")
            yield self._quota(
                *kind, format_duration(age), _level(age), self.limits.quota_age_policy
            )

    def _quota(
        self, kind: PulsarPolicy, flag: str, limit: str, level: Level, action: str | None
    ) -> Result:
        place = self._place(kind)
        effect = "If runs fall that far behind, the broker drops what is not yet copied."
        remedy = "Raise it, or lift it:"
        if action != EVICTION:
            dropping = "" if action else ", or drop what is not yet copied"
            effect = f"So {format_burst(self.limits)} can block producers{dropping}."
        if action != EVICTION and self.hold_choice.instead:
            remedy = (
                f"With a retention of {self.hold_choice.instead}, runs keep no hold. "
                "Otherwise raise the quota, or lift it:"
            )
        return Result(
            "quota",
            level,
            f"{place} has a backlog quota of {limit}, and the hold counts as backlog. {effect}",
            remedy,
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
                f"{place} expires subscriptions after {format_duration(expiry)}, so the hold is "
                "deleted if runs stop for that long.",
                "Turn it off:",
                place.command("set-subscription-expiration-time", "--time", "0"),
            )

    def _retention_instead_of_hold(self) -> Iterator[Result]:
        if "retention" not in self.limits.unknown and not retains_between_runs(self.limits):
            yield Result(
                "no-hold",
                Level.RISK,
                f"{self._place(policies.RETENTION)} retains little or nothing, and policy "
                f"{self.policy.name} takes no hold, so ledgers can go before they are copied.",
                "Take the hold:",
                ("offloader", "policy", "set", self.policy.name, "--unset", "hold"),
            )

    def _inactive_deletion(self) -> Iterator[Result]:
        deletion = self.inspector.inactive_deletion(self.topic)
        # Pulsar's default mode spares a topic that has a subscription, as the hold is.
        # Any mode spares one whose last messages are within its retention.
        is_kept = self.hold_choice.holds or retains_between_runs(self.limits)
        if deletion and (deletion.despite_subscriptions or not is_kept):
            place = self._place(policies.INACTIVE_DELETION)
            harm = "splits its history" if is_kept else "can lose what is not yet copied"
            yield Result(
                "inactive-deletion",
                Level.WARNING,
                f"{place} lets the broker delete a topic that is idle for "
                f"{format_duration(deletion.after)}, which {harm}.",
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
        place = Place.of(self.topic, trigger)
        command: Command = ()
        if trigger.is_on_topic:
            remedy = "Remove the topic's offload policy, unless it is what locates older ledgers:"
            command = place.command("remove-offload-policies")
        elif trigger is PolicyLevel.NAMESPACE:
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
    return Level.RISK if limit < TOO_SHORT else Level.WARNING
