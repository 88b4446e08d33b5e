"""The checks of each topic, and of what these credentials may do with it."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from offloader.broker import Broker
from offloader.broker.inspection import Inspector
from offloader.doctor.limits import LimitChecks
from offloader.doctor.results import Result, guarded
from offloader.doctor.subscriptions import check_subscriptions
from offloader.errors import AccessDeniedError
from offloader.lifecycle.findings import Level
from offloader.lifecycle.scope import LiveTopic, find_scope
from offloader.policy.limits import spell_unknown
from offloader.policy.model import Policy
from offloader.policy.patterns import Pattern, is_literal
from offloader.positions import LATEST
from offloader.topics import Topic
from offloader.units import now_millis

_THREADS = 8


@dataclass(frozen=True)
class TopicChecks:
    broker: Broker
    inspector: Inspector
    hold_name: str
    can_connect: bool  # to the binary port

    def results(
        self, policies: Sequence[Policy], patterns: Sequence[Pattern], archived: Collection[Topic]
    ) -> Iterator[Result]:
        scope = find_scope(self.broker, policies, patterns, archived=archived)
        found = [Result("topics", each.level, str(each)) for each in scope.findings]
        wanted = patterns or [each for p in policies if p.enabled for each in p.topics]
        found += [
            self._not_granted(f"{each.tenant}/{each.namespace}")
            for each in wanted
            if is_literal(each.tenant + each.namespace)
            and (each.tenant, each.namespace) not in scope.listed
        ]
        topics = [topic for topic in scope.topics if topic.policy or topic.name in archived]
        pool = ThreadPoolExecutor(_THREADS)
        try:
            for results in pool.map(self._of_topic, topics):
                found += results
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        for tenant in sorted({topic.name.tenant for topic in scope.covered if _seals(topic)}):
            found += guarded("seal", self._may_seal(tenant))
        if all(each.level is Level.NOTE for each in found):
            text = f"Nothing stands in the way on the topics covered ({len(scope.covered):,})."
            yield Result("topics", None, text)
        yield from found

    def _of_topic(self, topic: LiveTopic) -> list[Result]:
        checks = [self._subscriptions(each, topic.policy) for each in topic.partitions]
        if topic.policy:
            checks.append(self._limits(topic, topic.policy))
            if self.can_connect:
                checks.append(self._may_consume(topic.partitions[0]))
        return [result for check in checks for result in guarded("topics", check)]

    def _subscriptions(self, partition: Topic, policy: Policy | None) -> Iterator[Result]:
        state, stats = self.broker.admin.state(partition), self.broker.admin.stats(partition)
        yield from check_subscriptions(state, stats, policy, self.hold_name, now_millis())

    def _limits(self, topic: LiveTopic, policy: Policy) -> Iterator[Result]:
        limits = self.broker.admin.limits(topic.partitions[0])
        if limits.unknown:
            names = spell_unknown(limits)
            yield self._needs_tenant_admin(
                "hidden-limits",
                topic.name.tenant,
                f"In {topic.name.tenant}/{topic.name.namespace}, these credentials cannot read "
                f"{names}, so runs cannot keep ahead of them. Inactive-topic deletion and the "
                "built-in offloader may be hidden too.",
            )
        yield from LimitChecks(self.inspector, topic.name, policy, limits).results()

    def _may_consume(self, partition: Topic) -> Iterator[Result]:
        """A reader needs the same rights as a hold, and leaves nothing behind."""
        namespace = f"{partition.tenant}/{partition.namespace}"
        try:
            with self.broker.read(partition, LATEST) as stream:
                stream.last_position()
        except AccessDeniedError as error:
            if "prefixed" not in str(error):
                yield self._not_granted(namespace)
                return
            yield Result(
                "consume",
                Level.ERROR,
                f"In {namespace}, the name of a subscription must start with its role.",
                f"Set pulsar.subscription_prefix to {self._role}-.",
            )

    def _may_seal(self, tenant: str) -> Iterator[Result]:
        """Listing namespaces takes the same rights as unloading a topic."""
        try:
            self.broker.admin.namespaces(tenant)
        except AccessDeniedError:
            text = f"These credentials cannot unload the topics of {tenant}, so runs cannot seal."
            yield self._needs_tenant_admin("seal", tenant, text)

    def _not_granted(self, namespace: str) -> Result:
        return Result(
            "consume",
            Level.ERROR,
            f"These credentials may not consume in {namespace}.",
            "Grant it. This replaces the role's actions there, so name any others that it has:",
            (
                *("pulsar-admin", "namespaces", "grant-permission", namespace),
                *("--role", self._role, "--actions", "consume"),
            ),
        )

    def _needs_tenant_admin(self, check: str, tenant: str, text: str) -> Result:
        return Result(
            check,
            Level.WARNING,
            text,
            "Make the role an admin of the tenant. This replaces the list, so for PRESENT_ADMINS "
            "put the roles that `pulsar-admin tenants get` shows:",
            (
                *("pulsar-admin", "tenants", "update", tenant),
                *("--admin-roles", f"PRESENT_ADMINS,{self._role}"),
            ),
        )

    @property
    def _role(self) -> str:
        return self.inspector.role() or "YOUR_ROLE"


def _seals(topic: LiveTopic) -> bool:
    return topic.policy is not None and topic.policy.seal_after != "never"
