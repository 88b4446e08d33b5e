"""Choosing the saved state, and finding what the cluster still lacks of it. Nothing here writes."""

from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase

from offloader.broker import Broker
from offloader.catalog import (
    Catalog,
    TopicRecord,
    is_live,
    live_partitions,
)
from offloader.catalog.cluster_state import (
    RECOVERY,
    NamespaceMark,
    NamespaceState,
    SavedStates,
    SavedTopic,
    Version,
)
from offloader.catalog.identity import UnclearGenerationError
from offloader.errors import AccessDeniedError, UnknownTopicError, UsageError
from offloader.findings import Finding, Level, format_names
from offloader.jobs.discovery import includes
from offloader.jobs.parallel import ParallelMap
from offloader.policy.patterns import Pattern
from offloader.reading.tiers import has_history
from offloader.restore.recovery.omissions import omissions
from offloader.restore.recovery.options import RecoveryOptions
from offloader.restore.recovery.plan import (
    NamespaceRecovery,
    RecoveryPlan,
    TopicMark,
    TopicRecovery,
)
from offloader.topics import Topic
from offloader.units import format_time


def plan_recovery(catalog: Catalog, broker: Broker, options: RecoveryOptions) -> RecoveryPlan:
    """A topic that cannot be planned is a finding, and the others go on."""
    if partial := [each for each in options.patterns if each != each.base]:
        raise UsageError(f"A recovery takes whole topics. Name {partial[0].base}, or add --into.")
    if (cluster := broker.admin.cluster_name()) is None:
        raise UsageError("These credentials cannot tell the cluster's name. Set pulsar.cluster.")
    planner = _Planner(catalog, broker, options, cluster)
    namespaces = [planner.namespace(name) for name in planner.namespaces()]
    plan = RecoveryPlan(options, cluster, namespaces, planner.parallel.findings)
    named = [each for each in plan.topics if options.names(each.name)]
    if len(named) == len(options.patterns) and {each.step for each in named} == {"present"}:
        raise UsageError(
            f"This cluster still has {format_names([each.name for each in named])}, so there is "
            "nothing to recover. To publish a topic's history again, add --into."
        )
    return plan


class _Planner:
    def __init__(
        self, catalog: Catalog, broker: Broker, options: RecoveryOptions, cluster: str
    ) -> None:
        self._catalog = catalog
        self._broker = broker
        self._options = options
        self._cluster = cluster
        self._states = SavedStates(catalog.store)
        self._archived = [each for each in catalog.topics() if includes(options.patterns, each)]
        self.parallel = ParallelMap()

    def namespaces(self) -> list[str]:
        """One with no topic counts if a pattern asks for all of it."""
        names = {f"{each.tenant}/{each.namespace}" for each in self._archived}
        for pattern in self._options.patterns:
            whole = [each for each in self._states.namespaces() if _takes_all(pattern, each)]
            if not (whole or any(map(pattern.matches, self._archived))):
                raise UnknownTopicError(
                    f"No topic in the archive matches {pattern}. `offloader ls` lists what it has."
                )
            names.update(whole)
        return sorted(names)

    def namespace(self, name: str) -> NamespaceRecovery:
        try:
            present = self._broker.metadata.namespace(name, self._cluster)
        except AccessDeniedError as error:
            raise AccessDeniedError(
                f"{error} A recovery needs a superuser, or an admin of tenants that exist."
            ) from error
        mark = NamespaceMark.among(present.properties) if present else None
        tenant, namespace = name.split("/")
        listed = self._broker.admin.partitions_in(tenant, namespace) if present else []
        existing, left_out = {each.base for each in listed}, list[Topic]()
        asked = {
            each for each in self._archived if (each.tenant, each.namespace) == (tenant, namespace)
        }
        version, state = self._choose_state(name, mark, [each.name for each in asked - existing])

        def plan(topic: Topic) -> TopicRecovery | None:
            record = self._catalog.require_topic(topic)
            if saved := state.topics.get(topic.name) or self._unsaved(record, name, version):
                return self._topic(record, saved, topic in existing, is_begun=mark is not None)
            left_out.append(topic)
            return None

        topics = self.parallel.map(plan, sorted(asked), lambda topic: topic)
        sets_policies = mark.sets_policies if mark else not self._any_has_survived(state, existing)
        is_whole = len(topics) + len(left_out) == len(asked)
        found = NamespaceRecovery(
            name, version, state, present, mark, sets_policies, topics, is_whole
        )
        if mark is None and (missing := found.missing_policies):
            # The state may be long out of date, and its TTL would delete their messages.
            planned = {each.name for each in topics} if is_whole else asked
            if used := self._first_in_use([each for each in listed if each.base not in planned]):
                raise UsageError(
                    f"{used} is in use, and would come under the saved policies of {name}: "
                    f"{', '.join(missing)}. To allow that, add --append."
                )
        deleted = sorted(set(left_out) - existing)
        self.parallel.findings += omissions(found, self._options, existing, deleted)
        return found

    def _first_in_use(self, partitions: Collection[Topic]) -> Topic | None:
        """One that looks empty may only have been consumed to its end."""
        for partition in () if self._options.append else partitions:
            stats = self._broker.admin.stats(partition)
            if stats.storage_size or stats.subscriptions or stats.producers:
                return partition.base
        return None

    def _choose_state(
        self, name: str, mark: NamespaceMark | None, lost: Collection[str]
    ) -> tuple[Version | None, NamespaceState]:
        """Until all of it is back, a recovery keeps to the series that it began with.

        That may be never, so it does not hold for a topic that is `lost` again afterwards.
        """
        versions = among = self._states.versions(name)
        as_of, is_pinned = self._options.as_of, mark is not None and mark.step != "done"
        if mark and mark.step == "partial" and (newest := self._states.newest(name)):
            is_pinned = newest[1].topics.keys().isdisjoint(lost)
        if as_of is not None:
            # Times are shown to the second.
            among = [each for each in versions if each.saved_at // 1000 <= as_of // 1000]
            if versions and not among:
                times = ", ".join(format_time(each.saved_at) for each in versions)
                raise UsageError(f"No state of {name} is that old. The archive has: {times}.")
        elif mark and is_pinned:
            begun = mark.version
            among = [each for each in versions if begun and each.series == begun.series]
            among = [begun] if begun and begun in among else among
        version, state = self._states.newest(name, among) or (None, NamespaceState(namespace=name))
        if among and version != among[-1]:
            text = f"The state of {name} from {format_time(among[-1].saved_at)} cannot be read."
            remedy = "The recovery uses an older one, if there is any."
            self.parallel.findings.append(Finding("recovery", Level.RISK, text, remedy))
        earlier = [each for each in among if version and each.series < version.series]
        if version and earlier and mark is None and as_of is None:
            text = (
                f"All the topics of {name} were new at {format_time(version.series)}. Its last "
                f"state before that is from {format_time(earlier[-1].saved_at)}."
            )
            remedy = "If the earlier topics are the ones to recover, give that time to --as-of."
            self.parallel.findings.append(Finding("recovery", Level.WARNING, text, remedy))
        return version, state

    def _unsaved(
        self, record: TopicRecord, namespace: str, version: Version | None
    ) -> SavedTopic | None:
        """For a topic that the state lacks. None if it was deleted earlier, and is not named."""
        if is_named := self._options.names(record.name):
            for older in reversed(self._states.versions(namespace)):
                state = self._states.load(namespace, older) if version and older < version else None
                if state and record.name.name in state.topics:
                    return state.topics[record.name.name]
        newest = record.newest
        if version and not is_named:
            is_newer = min(newest.created_at.values()) > version.saved_at
            if self._options.as_of is not None or not (is_newer or newest.ended_at is None):
                return None
        filled = (g for g in reversed(record.generations) if has_history(self._catalog, record, g))
        return SavedTopic(generation=next(filled, newest).number)

    def _topic(
        self, record: TopicRecord, saved: SavedTopic, exists: bool, *, is_begun: bool
    ) -> TopicRecovery:
        generation = record.generation(saved.generation)
        catalogs = (
            self._catalog.partition(p, generation.number) for p in record.partitions(generation)
        )
        heads = {each.partition.index: each.head for each in catalogs if each.head}
        live = live_partitions(self._broker, record.name) if exists else {}
        mark, is_original = None, False
        if live:
            properties = self._broker.provisioning.properties(record.name.partition(min(live)))
            with suppress(KeyError, ValueError):
                mark = TopicMark.model_validate_json(properties[RECOVERY])
        if live and mark is None:
            try:
                is_original = is_live(self._catalog, self._broker, record, generation, live)
            except UnclearGenerationError:
                if not is_begun:  # Otherwise an attempt made it, and was killed before marking it.
                    raise
        if not (mark or is_original) and self._first_in_use(list(map(record.name.partition, live))):
            raise UsageError(
                f"{record.name} has other messages, subscriptions or producers, and is not the "
                "topic that was archived. Delete it, or add to it with --append."
            )
        found = TopicRecovery(record, generation, saved, heads, bool(live), mark, is_original)
        later = [each for each in record.generations if each.number > generation.number]
        if found.step == "new" and any(has_history(self._catalog, record, g) for g in later):
            text = f"{record.name} gets generation {generation.number}, and has a later one too."
            remedy = "`offloader ls` shows them, and `restore --into` publishes any."
            self.parallel.findings.append(
                Finding("recovery", Level.WARNING, text, remedy, topic=record.name)
            )
        return found

    def _any_has_survived(self, state: NamespaceState, existing: Collection[Topic]) -> bool:
        for topic in sorted(existing):
            if (saved := state.topics.get(topic.name)) and (record := self._catalog.topic(topic)):
                live = live_partitions(self._broker, topic)
                generation = record.generation(saved.generation)
                with suppress(UnclearGenerationError):
                    if is_live(self._catalog, self._broker, record, generation, live):
                        return True
        return False


def _takes_all(pattern: Pattern, namespace: str) -> bool:
    return pattern.name == "*" and all(
        map(fnmatchcase, namespace.split("/"), (pattern.tenant, pattern.namespace))
    )
