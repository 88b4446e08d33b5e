"""Saving what a recovery needs beside the messages: policies and subscriptions."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

from offloader.broker.admin.policies import PolicyLevel
from offloader.broker.admin.replies import COMPACTION_CURSOR
from offloader.broker.consumers.topic_policies import TopicPolicies
from offloader.broker.errors import MigratedError, WillNotLoadError
from offloader.catalog import Manifest
from offloader.catalog.cluster_state import (
    PREFIX,
    RECOVERY,
    NamespaceMark,
    NamespaceState,
    SavedStates,
    SavedTopic,
)
from offloader.errors import AccessDeniedError, OffloaderError, UnavailableError, UnknownTopicError
from offloader.findings import Finding, Level
from offloader.jobs.context import JobContext
from offloader.jobs.discovery import Namespace, Scope
from offloader.jobs.failures import finding_of
from offloader.jobs.parallel import ParallelMap
from offloader.jobs.topic_state import TopicState
from offloader.offload.hold.names import HoldNames
from offloader.offload.subscription_positions import SubscriptionFinder
from offloader.topics import Topic
from offloader.units import now_millis

T = TypeVar("T")

_NEXT_RUN = "A recovery would use what was saved before. The next run tries again."


def save_cluster_state(
    context: JobContext,
    scope: Scope,
    topics: Sequence[TopicState],
    manifest: Manifest,
    parallel: ParallelMap,
) -> None:
    """Once, at the end of a run. What goes wrong is a finding in `parallel`."""
    by_namespace: dict[Namespace, dict[str, TopicState]] = defaultdict(dict)
    for topic in topics:
        if topic.generation:
            by_namespace[topic.name.tenant, topic.name.namespace][topic.name.name] = topic
    if not by_namespace:
        return  # For all that it shows, the cluster is a new one.
    try:
        saver = _Saver(context, scope, manifest, parallel.findings)
    except OffloaderError as error:
        _tell_unsaved("The cluster's state was not saved.", error, parallel.findings)
        return
    # A run that always reaches its time limit must save too.
    unstoppable = ParallelMap(threads=context.threads)
    unstoppable.map(
        lambda each: saver.save(each, by_namespace.get(each, {})),
        sorted(scope.listed),
        lambda each: Topic(*each, "*"),
    )
    parallel.findings += unstoppable.findings


class _Saver:
    def __init__(
        self, context: JobContext, scope: Scope, manifest: Manifest, findings: list[Finding]
    ) -> None:
        self._broker = context.broker
        self._listed: dict[Namespace, set[str]] = defaultdict(set)
        for topic in scope.seen:
            self._listed[topic.tenant, topic.namespace].add(topic.name)
        self._cluster = manifest.cluster
        self._findings = findings
        self._states = SavedStates(context.catalog.store, ["/".join(each) for each in scope.listed])
        self._subscriptions = SubscriptionFinder(context, HoldNames.of(context.config, manifest))
        self._tenant = cache(
            lambda name: self._if_readable(name, lambda: self._broker.metadata.tenant(name))
        )

    def save(self, namespace: Namespace, live: dict[str, TopicState]) -> None:
        try:
            self._save(namespace, live)
        except OffloaderError as error:
            text = f"The state of {'/'.join(namespace)} was not saved."
            _tell_unsaved(text, error, self._findings)

    def _save(self, namespace: Namespace, live: dict[str, TopicState]) -> None:
        name, metadata = "/".join(namespace), self._broker.metadata
        info = self._if_readable(name, lambda: metadata.namespace(name, self._cluster))
        if not (info or live):
            return
        if self._is_being_recovered(
            name, NamespaceMark.among(info.properties) if info else None, live
        ):
            return
        version, before = self._states.newest(name) or (None, NamespaceState(namespace=name))
        if before.topics and not live:
            return
        same = {
            each: saved
            for each, saved in before.topics.items()
            if each in live and _generation(live[each]) == saved.generation
        }
        # Listed, but this run did not ask about them, or got no answer.
        others = self._listed[namespace] - live.keys()
        unseen = {each: saved for each, saved in before.topics.items() if each in others}
        policies = None
        if live:
            policies = self._if_readable(name, lambda: self._broker.topic_policies(*namespace))
        topics = {each: self._topic(live[each], same.get(each), policies) for each in live}
        state = before.changed(
            cluster=self._cluster or before.cluster,
            tenant=self._tenant(namespace[0]) or before.tenant,
            topics=dict(sorted((unseen | topics).items())),
            unarchived=tuple(sorted(others - unseen.keys())),
        )
        if info:
            state = state.changed(
                policies=info.policies, bundles=info.bundles, permissions=info.permissions
            )
        if version and state == before:
            return
        is_replaced = not same and len(unseen) < len(before.topics)
        times = (each.seen_at for topic in live.values() for each in topic.states)
        seen_at = min(filter(None, times), default=now_millis())
        self._states.add(state, seen_at, version.series if version and not is_replaced else None)
        self._prune(name)

    def _topic(
        self,
        topic: TopicState,
        before: SavedTopic | None,
        policies: dict[Topic, TopicPolicies] | None,
    ) -> SavedTopic:
        saved = before or SavedTopic(generation=_generation(topic))
        own = None if policies is None else policies.get(topic.name) or self._unnamed(topic, saved)
        if own:
            end = topic.unnamed_through or saved.unnamed_through
            saved = saved.changed(
                policies=own.local, global_policies=own.everywhere, unnamed_through=end
            )
        ended = (s.partition.index for s in topic.states if s.terminated and not s.migrated)
        return saved.changed(
            subscriptions=self._subscriptions.of_topic(topic, saved.subscriptions),
            is_compacted=saved.is_compacted
            or any(COMPACTION_CURSOR in state.cursors for state in topic.states),
            terminated=tuple(sorted({*saved.terminated, *ended})),
        )

    def _unnamed(self, topic: TopicState, saved: SavedTopic) -> TopicPolicies | None:
        """Of a topic that the system topic does not name. None if the broker did not answer.

        Brokers go on applying what a truncate has taken from there. Saving such limits is what
        makes later runs ask for them.
        """
        admin, name = self._broker.admin, topic.name

        def ask() -> TopicPolicies:
            inherited = admin.inherited_limits(name)
            stands_out = not inherited.unknown and topic.limits != inherited
            if not (stands_out or saved.policies or saved.global_policies):
                return TopicPolicies()
            return TopicPolicies(
                admin.own_limits(name, PolicyLevel.TOPIC),
                admin.own_limits(name, PolicyLevel.GLOBAL),
            )

        return self._if_readable(f"{name.tenant}/{name.namespace}", ask)

    def _is_being_recovered(
        self, namespace: str, mark: NamespaceMark | None, live: dict[str, TopicState]
    ) -> bool:
        """Credentials that cannot read the namespace's mark still see the subscription."""
        cursors = (name for topic in live.values() for s in topic.states for name in s.cursors)
        if (mark and mark.step == "unfinished") or any(n.endswith(RECOVERY) for n in cursors):
            text = f"The state of {namespace} is not saved while its recovery is unfinished."
            remedy = "To finish it, run `offloader restore` again, without --defer-limits."
            self._findings.append(Finding("cluster-state", Level.WARNING, text, remedy))
            return True
        return False

    def _if_readable(self, subject: str, read: Callable[[], T]) -> T | None:
        """What no later run could read either is no cause for a warning."""
        try:
            return read()
        except (AccessDeniedError, UnknownTopicError, MigratedError, WillNotLoadError):
            return None
        except OffloaderError as error:
            _tell_unsaved(f"Some settings of {subject} were not saved.", error, self._findings)
            return None

    def _prune(self, namespace: str) -> None:
        try:
            self._states.prune(namespace)
        except AccessDeniedError:
            text = "Old versions of the cluster's state could not be deleted."
            remedy = f"Let these credentials delete objects under {PREFIX} in the archive."
            self._findings.append(Finding("cluster-state", Level.NOTE, text, remedy))


def _generation(topic: TopicState) -> int:
    assert topic.generation is not None
    return topic.generation.number


def _tell_unsaved(text: str, error: OffloaderError, findings: list[Finding]) -> None:
    """An outage that the run has already reported is not told of twice."""
    outage = finding_of(error).code if isinstance(error, UnavailableError) else None
    if all(each.code != outage for each in findings):
        text = f"{text} {error.problem}"
        findings.append(Finding("cluster-state", Level.WARNING, text, _NEXT_RUN))
