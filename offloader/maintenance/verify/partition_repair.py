"""Mending one partition from its objects, its deletion records and what the broker still has."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from offloader.broker import Broker, Ledger, PartitionState
from offloader.catalog import (
    Catalog,
    Gap,
    Generation,
    Head,
    HoldIdentity,
    LedgerInfo,
    PartitionCatalog,
    Segment,
    SegmentMetadata,
)
from offloader.catalog.deletions import applied_deletions
from offloader.catalog.gaps import observed, released_through, stamped_by
from offloader.catalog.records import SchemaHashes
from offloader.copying.compacted import copy_compacted, info_of_compacted
from offloader.copying.ledger import CopyTask, Loss, copy_ledger
from offloader.copying.proof import LedgerGoneError
from offloader.errors import CorruptArchiveError, UnknownTopicError
from offloader.jobs.cancellation import Cancellation
from offloader.jobs.findings import Finding, Level
from offloader.maintenance.verify.audit import Audit, Auditor, Damage, Examined
from offloader.maintenance.verify.rebuilding import bucket_gap, rebuilt
from offloader.policy.patterns import as_argument
from offloader.reading.boundary import UndeliverableError
from offloader.segment import SegmentFile
from offloader.store import ObjectMissingError, repeating_lost_uploads
from offloader.topics import Topic
from offloader.units import format_time


@dataclass(frozen=True)
class RepairContext:
    """What a repair has to work with."""

    catalog: Catalog
    broker: Broker | None
    hold: HoldIdentity
    storage_class: Callable[[Topic], str]
    auditor: Auditor
    pool: Executor
    now: int


class PartitionRepair:
    """`state` is None if the broker lacks this life of the partition. Fetch it before the audit."""

    def __init__(
        self,
        means: RepairContext,
        home: PartitionCatalog,
        generation: Generation,
        state: PartitionState | None,
        audit: Audit,
    ) -> None:
        self._means = means
        self._home = home
        self._generation = generation
        self._state = state
        self._audit = audit
        ledgers = state.ledgers if state else ()
        self._hot = {each.id: each for each in ledgers if each.closed_at is not None}
        self._cursor = state.cursors.get(means.hold.name) if state else None
        self.is_held = stamped_by(self._cursor) == means.hold.archive
        self._released = max(
            released_through(self._cursor) if self.is_held else -1,
            generation.last_ledgers.get(home.partition.index, -1),
        )
        self._sound: dict[int, Segment] = {}
        self._lost: set[int] = set()
        self._linked: set[int] = set()
        self._gaps: list[Gap] = []
        self.copied: list[int] = []
        self.has_copied_compacted = False
        self.findings: list[Finding] = []

    def disagreements(self) -> list[Damage]:
        """The damage that only the broker can show."""
        audit, keys = self._audit, self._home.keys
        head, found = audit.head, []
        if self._released > (head.frontier if head else -1) and (head or not audit.damage):
            text = f"{keys.head} stops short of ledger {self._released}, which was released."
            found.append(Damage(keys.head, text))
        if head is None:
            return found
        for ledger in self._hot.values():
            key, segment = keys.segment(ledger.id), audit.listed.get(ledger.id)
            if segment and segment.entries != ledger.entries:
                text = f"{key} has {segment.entries} entries, and the broker {ledger.entries}."
                found.append(Damage(key, text))
            elif ledger.id in audit.uncommitted and not self._is_hot_one(audit.unlisted[ledger.id]):
                found.append(Damage(key, f"{key} was not made from the broker's ledger."))
            elif not segment and ledger.entries and head.first_ledger <= ledger.id <= head.frontier:
                is_on_page = any(p.first_ledger <= ledger.id <= p.last_ledger for p in head.pages)
                if not (is_on_page and audit.damage):
                    found.append(Damage(key, f"The broker has the ledger that {key} should hold."))
        return found

    def restore_schemas(self, head: Head, segments: list[Segment]) -> SchemaHashes:
        hashes = dict(head.schemas)
        for segment in segments:
            for version, digest in segment.schemas.items():
                hashes[version] = hashes.get(version) or digest
        for version, digest in hashes.items():
            if digest and not self._restore_schema(bytes.fromhex(version), digest):
                hashes[version] = None
                if head.schemas.get(version, digest):
                    topic = self._home.partition.base
                    text = (
                        f"{topic}: schema version {int(version, 16)} cannot be restored. "
                        "Its messages can still be read as bytes."
                    )
                    self.findings.append(Finding(Level.LOSS, text, topic))
        return hashes

    def mended_head(self) -> Head:
        """Stores the segments, pages, schemas and gap records that it refers to."""
        audit, base = self._audit, self._audit.head or self._blank_head()
        self._gather(base)
        base = self._with_compacted(base)
        wanted = {*audit.listed, *audit.stored, *(seen.id for seen in base.seen if seen.entries)}
        wanted |= {self._released, *(each.id for each in self._hot.values() if each.entries)}
        # Past the frontier, only as far as it takes to deal with a released or damaged ledger.
        faulty = [ledger for ledger in audit.stored if ledger not in self._sound]
        reach = max([base.frontier, self._released, *audit.listed, *faulty])
        reach = max(reach, base.compacted.ledger if base.compacted else -1)
        if audit.head is None:
            last_gaps = list(self._home.recorded_gaps(max([base.frontier, *self._sound])))
            self._gaps += last_gaps
            reach = max([reach, *audit.stored, *(gap.before - 1 for gap in last_gaps)])
        ledgers = sorted(each for each in wanted if base.expired_through < each <= reach)
        previous = base.expired_through if base.expired_through >= 0 else None
        for ledger in ledgers:
            try:
                if ledger not in self._sound:
                    self._replace(base, ledger, previous)
            except UndeliverableError:
                if ledger <= max(base.frontier, self._released):
                    raise
                # Runs had stalled here, and `gaps accept` needs a head. Later segments can wait.
                ledgers, reach = ledgers[: ledgers.index(ledger)], ledger - 1
                break
            previous = ledger
        segments = [self._sound[ledger] for ledger in ledgers if ledger in self._sound]
        if audit.head is None:
            times = [segment.offloaded_at for segment in segments] or [base.started_at]
            base = base.changed(start=min([*ledgers, reach + 1]), started_at=min(times))
            base = base.with_frontier(base.compacted.ledger if base.compacted else -1)
            base = base.changed(checked_at=max([0, *(each.closed_at for each in segments)]))
        gaps = [gap for gap in self._gaps if gap.before <= reach + 1]
        head = rebuilt(self._home, base, segments, self._linked, self._lost, gaps, self._means.now)
        if audit.head is None:
            head = self._with_what_runs_had_seen(head)
        # A lost segment can have left a gap among those that were recorded.
        head = self._home.record_gaps(head.changed(gaps_recorded_through=-1))
        return head.changed(schemas=self.restore_schemas(base, segments))

    def _with_what_runs_had_seen(self, head: Head) -> Head:
        """Of the ledgers and the limits, by which the next run tells a gap."""
        broker, state = self._means.broker, self._state
        if broker is None or state is None:
            return head
        looked = observed(
            head, state, broker.admin.limits(state.partition), head.hold, self._means.now
        )
        if state.ledgers[0].id <= head.frontier + 1:
            return looked
        # With no hold, only the lost head knew whether retention had been short since the last run.
        return head.changed(safe_window=looked.safe_window if head.hold else 0)

    def _blank_head(self) -> Head:
        deletion = next(applied_deletions(self._home), None)
        mark, state = deletion.through if deletion else -1, self._state
        return Head(
            topic=self._home.partition.url,
            generation=self._home.generation,
            start=0,
            started_at=self._means.now,
            frontier=mark,
            last_ledger=mark if deletion else None,
            expired_through=mark,
            expired_entries=deletion.entries if deletion else 0,
            last_expired=deletion.last_message if deletion else None,
            checked_at=0,
            # Where we cannot ask, assume a hold: the next run then judges by its stamp.
            hold=self._means.hold if state is None or self._cursor else None,
            compacted_before_start=bool(state and state.compacted_through),
        )

    def _with_compacted(self, base: Head) -> Head:
        """A copy that is lost for good stays listed, so that compacted reads fail until a purge."""
        audit, means, home = self._audit, self._means, self._home
        if base.expired_through >= 0:
            return base
        if audit.head is None:
            means.auditor.check_compacted(home, audit)
        if audit.compacted or not audit.has_lost_compacted:
            return base.with_compacted(audit.compacted) if audit.compacted else base
        if means.broker and self._state:
            start = base.start if audit.head else min([*audit.stored, self._state.ledgers[0].id])
            origin = info_of_compacted(base.changed(start=start), self._generation, self._state)
            task = CopyTask(origin, means.storage_class(home.partition), overwrite=True)
            if copied := copy_compacted(task, means.broker, means.catalog, Cancellation()):
                self.has_copied_compacted = True
                return base.with_compacted(copied)
        text = (
            f"{home.keys.compacted} cannot be copied again without the broker's compacted ledger, "
            f"so {home.partition} has lost the keys that were last written before its first run."
        )
        if base.compacted:
            after = format_time((base.compacted.max_publish_time or 0) + 1000)
            text += (
                " Compacted reads fail until you give those up with `offloader purge "
                f"{as_argument(home.partition)} --generation {home.generation} --before '{after}'`."
            )
        self.findings.append(Finding(Level.LOSS, text, home.partition))
        return base.changed(compacted_before_start=True)

    def _gather(self, base: Head) -> None:
        """Find the segments that need nothing."""
        audit, home = self._audit, self._home
        self._sound = {id_: each for id_, each in audit.listed.items() if id_ not in audit.unsound}
        known = {*self._sound, *audit.unlisted}
        unread = [id_ for id_ in audit.stored if id_ > base.expired_through and id_ not in known]
        results = self._means.pool.map(
            lambda ledger: self._means.auditor.examine(home, ledger, audit.stored[ledger]), unread
        )
        for result in [*audit.unlisted.values(), *results]:
            if isinstance(result, Examined) and self._is_usable(result):
                self._sound[result.story.ledger] = result.segment
                self._gaps += result.story.gaps
        for ledger in self._hot.values():
            if ledger.id in self._sound and self._sound[ledger.id].entries != ledger.entries:
                del self._sound[ledger.id]

    def _is_usable(self, found: Examined) -> bool:
        ledger, listed = found.story.ledger, self._audit.listed.get(found.story.ledger)
        if ledger in self._hot and (listed or ledger in self._audit.uncommitted):
            return self._is_hot_one(found)
        # An object that is sound in itself proves the catalog wrong, unless it has less.
        return listed is None or found.segment.entries >= listed.entries

    def _is_hot_one(self, found: Examined) -> bool:
        assert self._state is not None
        hot = self._hot[found.story.ledger]
        return (found.story.created_at, found.story.entries) == (
            self._state.created_at,
            hot.entries,
        )

    def _replace(self, base: Head, ledger: int, previous: int | None) -> None:
        """Copy a ledger again if the broker has it, and else count it as lost."""
        listed, story = self._audit.listed.get(ledger), self._story(ledger)
        if told := listed or story:
            previous = told.previous
            self._gaps += story.gaps if story else ()
        is_placed = bool(told) or self._follows_known_ledger(base, ledger)
        if ledger in self._hot:
            if not is_placed:
                self._doubt_before(base, ledger, previous)
            with suppress(LedgerGoneError):
                self._sound[ledger] = self._copy(base, self._hot[ledger], previous, story)
                self.copied.append(ledger)
                return
        self._linked.add(ledger)
        if is_placed:
            self._lost.add(ledger)
            self._linked.update([] if previous is None else [previous])

    def _follows_known_ledger(self, base: Head, ledger: int) -> bool:
        gap = base.gap_around(ledger)
        return (
            any(seen.id == ledger for seen in base.seen)
            or (gap is not None and gap.after == ledger - 1)
            or (ledger in self._hot and ledger != min(self._hot))
        )

    def _doubt_before(self, base: Head, ledger: int, known: int | None) -> None:
        """Nothing says which ledger came before this one, so others may be missing."""
        ends = [gap.before - 1 for gap in (*base.gaps, *self._gaps) if gap.before <= ledger]
        after = max([-1 if known is None else known, *ends])
        if ledger - after > 1:
            cause = f"the record of what came before ledger {ledger} is gone"
            self._gaps.append(bucket_gap(after, ledger, cause, self._means.now, certain=False))

    def _story(self, ledger: int) -> SegmentMetadata | None:
        """A damaged object's footer may still be sound."""
        key, size = self._home.keys.segment(ledger), self._audit.stored.get(ledger)
        if size is None:
            return None
        try:
            file = SegmentFile(key, partial(self._home.store.read, key), size)
            story = SegmentMetadata.decode(key, file.story)
        except (CorruptArchiveError, ObjectMissingError):
            return None
        place = (self._home.partition.url, self._home.generation, ledger)
        return story if (story.topic, story.generation, story.ledger) == place else None

    def _copy(
        self, base: Head, hot: Ledger, previous: int | None, old: SegmentMetadata | None
    ) -> Segment:
        means, partition = self._means, self._home.partition
        assert means.broker is not None
        assert self._state is not None
        assert hot.closed_at is not None
        # Where the footer is damaged too, the catalog may still tell that the two differ.
        told = old or self._audit.listed.get(hot.id)
        is_of_another_life = old is not None and old.created_at != self._state.created_at
        if hot.id in self._audit.stored and (
            is_of_another_life or (told and told.entries != hot.entries)
        ):
            self._set_aside(hot.id)
        since = -1 if previous is None else previous
        gaps = {(gap.after, gap.before): gap for gap in (*self._gaps, *base.gaps)}.values()
        origin = LedgerInfo(
            topic=partition.url,
            generation=self._generation.number,
            partition_count=self._generation.partition_count,
            created_at=self._state.created_at,
            ledger=hot.id,
            entries=hot.entries,
            ledger_size=hot.size,
            closed_at=hot.closed_at,
            previous=previous,
            gaps=tuple(gap for gap in gaps if since <= gap.after and gap.before <= hot.id),
        )
        gap = told and told.partial_gap
        loss = Loss(gap, old.lost if old else ((0, hot.entries),)) if gap else None
        task = CopyTask(origin, means.storage_class(partition), overwrite=True, loss=loss)
        return copy_ledger(task, means.broker, means.catalog, Cancellation())

    @repeating_lost_uploads
    def _set_aside(self, ledger: int) -> None:
        """The object may hold messages that the broker's ledger does not."""
        store, key = self._home.store, self._home.keys.segment(ledger)
        aside = f"replaced/{self._means.now}/{key}"
        with store.upload(aside, expected_size=self._audit.stored[ledger]) as upload:
            for chunk in store.stream(key):
                upload.write(chunk)
            upload.complete()
        text = f"{key} was made from other data than the broker has. It is kept as {aside}."
        self.findings.append(Finding(Level.WARNING, text))

    def _restore_schema(self, version: bytes, digest: str) -> bool:
        means = self._means
        if means.auditor.schema_damage(digest) is None:
            return True
        schema = None
        if means.broker:
            with suppress(UnknownTopicError):
                schema = means.broker.schema(self._home.partition.base, version)
        return schema is not None and means.catalog.store_schema(schema) == digest
