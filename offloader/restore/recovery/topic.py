"""Bringing back one topic: its subscriptions, then its messages, and its limits last."""

from collections.abc import Callable
from contextlib import suppress

from offloader.broker import Broker, Limits
from offloader.broker.admin import known_policies as known
from offloader.broker.admin.known_policies import Policies
from offloader.broker.admin.rest import NotOfferedError
from offloader.catalog.cluster_state import RECOVERY
from offloader.findings import Finding, Level
from offloader.positions import EARLIEST
from offloader.reading.read_request import ReadRequest
from offloader.reading.tiers import Tiers, find_sources
from offloader.restore import generations
from offloader.restore.entries import RangeSize, SourceEntries
from offloader.restore.options import RestoreOptions
from offloader.restore.plan import RestorePlan, plan_restore
from offloader.restore.progress import RestoreProgress
from offloader.restore.publish import publish
from offloader.restore.recovery.limits import LIFTED, NAMES, harmful_limits
from offloader.restore.recovery.options import RecoveryOptions
from offloader.restore.recovery.plan import TopicMark, TopicRecovery
from offloader.restore.recovery.positions import new_positions
from offloader.restore.recovery.setup import NamespaceSetup


def restore_options(topic: TopicRecovery, options: RecoveryOptions) -> RestoreOptions:
    request = ReadRequest.of(
        [topic.name],
        generation=topic.generation.number,
        skip_gaps=options.skip_gaps,
        skip_unreadable=options.skip_unreadable,
    )
    return RestoreOptions(
        request,
        topic.name,
        typed_range="",
        cold_only=True,
        append=options.append,
        replicate=False,
        id_map=None,
        is_recovery=True,
    )


def measure(tiers: Tiers, broker: Broker, topic: TopicRecovery, options: RecoveryOptions) -> None:
    """For a dry run. It meets the gaps and the other messages that would stop the topic."""
    restore = restore_options(topic, options)
    if topic.exists:
        sizes = [
            each.to_send
            for each in plan_restore(tiers, broker, restore, "", checks_limits=False).parts
        ]
    else:
        sizes = []
        for source in find_sources(tiers, topic.name, topic.generation.number):
            request = restore.request.selecting(
                stop=generations.end_of_messages(tiers.catalog, source)
            )
            entries = SourceEntries(tiers, source, EARLIEST, request.selection, request.keys)
            sizes.append(entries.measure(EARLIEST))
    total = RangeSize.total(sizes)
    topic.messages, topic.size = total.count, total.size


class TopicSetup:
    """Every step may be repeated, and the topic's mark says which are behind it."""

    def __init__(
        self,
        broker: Broker,
        topic: TopicRecovery,
        namespace: NamespaceSetup,
        options: RecoveryOptions,
        subscription_prefix: str,
        report: Callable[[Finding], None],
    ) -> None:
        self._broker = broker
        self._provisioning = broker.provisioning
        self._namespace = namespace
        self._options = options
        self._prefix = subscription_prefix
        self._subscription = subscription_prefix + RECOVERY
        self._report = report
        self._left: Policies = {}  # the limits that stay lifted, with the values that they await
        self.topic = topic

    def restore(self, tiers: Tiers, own: Policies, on_stored: Callable[[int], None]) -> None:
        """`own` are the policies that the topic has on this cluster, if it is there."""
        topic, restore = self.topic, restore_options(self.topic, self._options)
        if topic.mark is None:
            if topic.exists:  # One that is in use is refused before anything of it is changed.
                plan_restore(tiers, self._broker, restore, self._prefix, checks_limits=False)
            self._provisioning.create(topic.name, topic.generation.partition_count)
            self._mark(TopicMark(step="publishing", policies=own))
        for partition in topic.partitions:
            for name in [self._subscription, *topic.saved.subscriptions]:
                self._provisioning.create_subscription(partition, name)
        # Where one cannot be lifted, the restore's own checks say what is in the way.
        self._set_if_offered(LIFTED)
        self._set_saved({known.PERSISTENCE})
        self._broker.admin.forget_limits()
        plan = plan_restore(tiers, self._broker, restore, self._prefix)
        try:
            publish(self._broker, plan, on_stored)
        finally:
            self._count(plan)
        for part in plan.parts:
            self._position(part.progress)
        lasts = {part.partition.index: part.progress.last for part in plan.parts}
        appended = {index: last for index, last in lasts.items() if last and self._options.append}
        self._mark(TopicMark(step="positioned", policies=self._own, appended_through=appended))

    def set_policies(self) -> None:
        """All but those that are lifted, and replication."""
        topic = self.topic
        self._set_saved(set(known.KNOWN) - {*LIFTED, known.PERSISTENCE, known.REPLICATION})
        for partition in topic.partitions:
            if topic.saved.is_compacted:
                self._provisioning.start_compaction(partition)
            if partition.index in topic.saved.terminated:
                self._provisioning.terminate(partition)

    def set_limits(self, inherited: Limits) -> None:
        """Those that would do harm stay lifted, for the next attempt."""
        topic, saved = self.topic, self.topic.saved
        is_first = topic.step == "positioned"
        # An earlier attempt has set the others, and the mark no longer has their values.
        lifted = list(LIFTED if is_first else self._own)
        own = (saved.policies or {}) | self._own if is_first else self._own
        own = {name: value for name, value in own.items() if value is not None}
        everywhere = saved.global_policies or {}
        if not self._options.force_limits:
            harmful = harmful_limits(self._broker, topic, everywhere | own, inherited)
            topic.waiting = [name for name in harmful if name in lifted]
        for partition in topic.partitions:
            self._broker.admin.delete_subscription(partition, self._subscription)
        if is_first:
            self._set_refusable(
                {n: everywhere[n] for n in LIFTED if n in everywhere}, is_global=True
            )
        due = [name for name in lifted if name not in topic.waiting]
        self._set_if_offered({name: None for name in due if name not in own})
        self._set_refusable({name: own[name] for name in due if name in own})
        self._left = {name: own.get(name) for name in topic.waiting}
        if topic.waiting:
            names = " and ".join(NAMES[name] for name in topic.waiting)
            text = f"{topic.name} is left without its {names}, to spare its restored backlog."
            remedy = (
                "Run the same command again once consumers have caught up. With --force-limits the "
                "broker may delete that backlog, or block producers."
            )
            self._report(Finding("recovery", Level.WARNING, text, remedy, topic=topic.name))

    def finish(self) -> None:
        """Replication comes last. No restored message is replicated, since the others have it."""
        topic = self.topic
        if topic.step == "positioned":
            for is_global, policies in self._saved_levels():
                if saved := policies.get(known.REPLICATION):
                    clusters = self._namespace.clusters_here(saved, topic.name)
                    self._set_refusable({known.REPLICATION: clusters}, is_global=is_global)
            for name, subscription in topic.saved.subscriptions.items():
                for partition in topic.partitions if subscription.is_replicated else ():
                    with self._namespace.reporting_refusal(known.REPLICATION):
                        self._provisioning.replicate_subscription(partition, name)
        if self._left and topic.mark:
            self._mark(topic.mark.changed(step="limits", policies=self._left))
        else:
            self._mark(TopicMark(step="done", policies={}))

    @property
    def _own(self) -> Policies:
        return self.topic.mark.policies if self.topic.mark else {}

    def _count(self, plan: RestorePlan) -> None:
        for finding in plan.findings:
            self._report(finding)
        self.topic.messages = sum(part.progress.messages for part in plan.parts)
        self.topic.size = sum(part.progress.size for part in plan.parts)

    def _position(self, progress: RestoreProgress) -> None:
        """A subscription whose position on this partition is unknown stays at the start."""
        old = {
            name: position
            for name, saved in self.topic.saved.subscriptions.items()
            if (position := saved.position(progress.partition.index) or EARLIEST) != EARLIEST
        }
        new = new_positions(self._broker, progress, set(old.values())) if old else {}
        for name, position in old.items():
            if new[position] != EARLIEST:
                self._provisioning.move_subscription(progress.partition, name, new[position])

    def _saved_levels(self) -> list[tuple[bool, Policies]]:
        """The local policies and the global ones, without those that the topic already had."""
        saved = self.topic.saved
        local = {k: v for k, v in (saved.policies or {}).items() if k not in self._own}
        return [(True, saved.global_policies or {}), (False, local)]

    def _set_saved(self, names: set[str]) -> None:
        for is_global, policies in self._saved_levels():
            chosen = {name: value for name, value in policies.items() if name in names}
            self._set_refusable(chosen, is_global=is_global)

    def _set_refusable(self, policies: Policies, *, is_global: bool = False) -> None:
        for name, value in known.in_order(policies):
            with self._namespace.reporting_refusal(name):
                self._set({name: value}, is_global=is_global)

    def _set_if_offered(self, policies: Policies) -> None:
        """Topic policies may be off, and Pulsar 3.0 has none for a subscription's expiry."""
        for name, value in known.in_order(policies):
            with suppress(NotOfferedError):
                self._set({name: value})

    def _set(self, policies: Policies, *, is_global: bool = False) -> None:
        for name, value in known.in_order(policies):
            self._broker.metadata.set_topic_policy(
                self.topic.name, name, value, is_global=is_global
            )

    def _mark(self, mark: TopicMark) -> None:
        self._provisioning.set_property(self.topic.partitions[0], RECOVERY, mark.model_dump_json())
        self.topic.mark = mark
