"""Rebuilding one partition's head from its objects, its deletion records and the broker."""

from collections.abc import Iterator
from contextlib import suppress

from offloader.broker import Ledger, PartitionState
from offloader.catalog import Gap, Generation, Head, PartitionCatalog, Segment, SegmentMetadata
from offloader.catalog.deletions import applied_deletions
from offloader.catalog.gap_detection import archive_of_hold, observed, released_through
from offloader.catalog.objects import CheckedSegment, StoredObject
from offloader.catalog.segment_records import by_object
from offloader.copying.proof import LedgerGoneError
from offloader.copying.tasks import Loss, ledger_info
from offloader.errors import CorruptArchiveError
from offloader.findings import Finding
from offloader.maintenance.verify.audit import Audit, damage
from offloader.maintenance.verify.rebuilding import bucket_gap, rebuilt, with_times_checked
from offloader.maintenance.verify.recopying import Recopier, RepairContext
from offloader.reading.boundary import UndeliverableError
from offloader.store import ObjectMissingError


class PartitionRepair:
    """`state` is None if the broker lacks this generation. Fetch it before the audit."""

    def __init__(
        self,
        context: RepairContext,
        catalog: PartitionCatalog,
        generation: Generation,
        state: PartitionState | None,
        audit: Audit,
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._generation = generation
        self._state = state
        self._audit = audit
        ledgers = state.ledgers if state else ()
        self._hot = {each.id: each for each in ledgers if each.closed_at is not None}
        self._cursor = state.cursors.get(context.hold.name) if state else None
        self._is_held = archive_of_hold(self._cursor) == context.hold.archive
        released = released_through(self._cursor) if self._is_held else -1
        self._released = max(released, generation.last_ledgers.get(catalog.partition.index, -1))
        self._valid: dict[int, Segment] = {}
        self._lost: set[int] = set()
        self._linked: set[int] = set()
        self._gaps: list[Gap] = []
        self._footers: dict[str, list[SegmentMetadata]] = {}
        self._set_aside: set[str] = set()
        self._uncommitted = {
            each.metadata.ledger: each for key in audit.uncommitted for each in audit.unlisted[key]
        }
        self.recopier = Recopier(context, catalog)
        self.damage = [*audit.damage, *self._disagreements()]

    def repaired_head(self) -> Head | None:
        """It stores all that the head refers to, but not the head. None if there is to be none."""
        head, listed = self._audit.head, list(self._audit.listed.values())
        if self.damage:
            head = self._rebuilt_head()
        elif head:
            observed_head = self._catalog.as_observed(head)
            head = observed_head if observed_head.has_lost_observations else head
            head = self.recopier.with_schemas(head, listed)
        else:
            return None
        # A footer that cannot be read is for --deep to find, or has just expired.
        with suppress(CorruptArchiveError):
            head = with_times_checked(self._catalog, head, self._context.pool)
        # Its hold may carry an id that was a guess.
        return head.changed(hold=self._context.hold) if head.hold and self._is_held else head

    def _disagreements(self) -> Iterator[Finding]:
        """The damage that only the broker can show."""
        audit, keys, head = self._audit, self._catalog.keys, self._audit.head
        if self._released > (head.frontier if head else -1) and (head or not audit.damage):
            yield damage(keys.head, f"stops short of ledger {self._released}, which was released")
        if head is None:
            return
        for ledger in self._hot.values():
            segment, found = audit.listed.get(ledger.id), self._uncommitted.get(ledger.id)
            recorded = segment or (found and found.segment)
            key = keys.object_of(recorded) if recorded else keys.segment(ledger.id)
            if segment and segment.entries != ledger.entries:
                yield damage(key, f"has {segment.entries} entries, and the broker {ledger.entries}")
            elif found and not self._is_hot_one(found):
                yield damage(key, "was not made from the broker's ledger")
            elif not segment and ledger.entries and head.first_ledger <= ledger.id <= head.frontier:
                is_on_page = any(p.first_ledger <= ledger.id <= p.last_ledger for p in head.pages)
                if not (is_on_page and audit.damage):
                    yield damage(key, "should hold a ledger that the broker has")

    def _rebuilt_head(self) -> Head:
        audit = self._audit
        base = self._catalog.as_observed(audit.head) if audit.head else self._blank_head()
        self._gather(base)
        base = self.recopier.with_compacted(base, audit, self._generation, self._state)
        stored = self._stored_ledgers(base)
        last_gaps = [] if audit.head else self._gaps_at_the_end(base)
        self._gaps += last_gaps
        reach = self._reach(base, stored, last_gaps)
        wanted = {*audit.listed, *stored, *(seen.id for seen in base.seen if seen.entries)}
        wanted |= {self._released, *(each.id for each in self._hot.values() if each.entries)}
        ledgers = sorted(each for each in wanted if base.expired_through < each <= reach)
        if (stalled := self._replace_invalid(base, ledgers)) is not None:
            # Runs had stalled there, and `gaps accept` needs a head. Later segments can wait.
            ledgers, reach = ledgers[: ledgers.index(stalled)], stalled - 1
        segments = [
            self._valid[ledger].keeping(audit.listed.get(ledger))
            for ledger in ledgers
            if ledger in self._valid
        ]
        if audit.head is None:
            times = [segment.offloaded_at for segment in segments] or [base.started_at]
            base = base.changed(start=min([*ledgers, reach + 1]), started_at=min(times))
            base = base.with_frontier(base.compacted.ledger if base.compacted else -1)
            base = base.changed(checked_at=max([0, *(each.closed_at for each in segments)]))
        gaps = [gap for gap in self._gaps if gap.before <= reach + 1]
        head = rebuilt(
            self._catalog, base, segments, self._linked, self._lost, gaps, self._context.now
        )
        if audit.head is None:
            head = self._with_what_runs_had_seen(head)
        # A lost segment can have left a gap among those that were recorded.
        head = self._catalog.record_gaps(head.changed(gaps_recorded_through=-1))
        return self.recopier.with_schemas(head, segments)

    def _gaps_at_the_end(self, base: Head) -> list[Gap]:
        """Those that no footer tells of, since no segment follows them."""
        return list(self._catalog.recorded_gaps(max([base.frontier, *self._valid])))

    def _reach(self, base: Head, stored: set[int], last_gaps: list[Gap]) -> int:
        """The last ledger that the new head is to account for."""
        # Past the frontier, only as far as it takes to deal with a released or damaged ledger.
        faulty = stored.difference(self._valid)
        compacted = base.compacted.ledger if base.compacted else -1
        reach = max([base.frontier, self._released, compacted, *self._audit.listed, *faulty])
        if self._audit.head is None:
            reach = max([reach, *stored, *(gap.before - 1 for gap in last_gaps)])
        # No run would commit the rest of an object that begins behind the frontier.
        for ledger, segment in sorted(self._valid.items()):
            if segment.shared and ledger <= reach:
                reach = max(reach, segment.shared.last)
        return reach

    def _replace_invalid(self, base: Head, ledgers: list[int]) -> int | None:
        """It stops at a ledger that was never cold and that the broker cannot give: the result."""
        previous = base.expired_through if base.expired_through >= 0 else None
        for ledger in ledgers:
            try:
                if ledger not in self._valid:
                    self._replace(base, ledger, previous)
            except UndeliverableError:
                if ledger <= max(base.frontier, self._released):
                    raise
                return ledger
            previous = ledger
        return None

    def _with_what_runs_had_seen(self, head: Head) -> Head:
        """Note the broker's ledgers and limits in the head, for the next run to tell a gap by."""
        broker, state = self._context.broker, self._state
        if broker is None or state is None:
            return head
        limits = broker.admin.limits(state.partition)
        looked = observed(head, state, limits, head.hold, self._context.now)
        if state.ledgers[0].id <= head.frontier + 1:
            return looked
        # With no hold, only the lost head knew whether retention had been short since the last run.
        return head.changed(safe_window=looked.safe_window if head.hold else 0)

    def _blank_head(self) -> Head:
        deletion = next(applied_deletions(self._catalog), None)
        mark, state = deletion.through if deletion else -1, self._state
        return Head(
            topic=self._catalog.partition.url,
            generation=self._catalog.generation,
            start=0,
            started_at=self._context.now,
            frontier=mark,
            last_ledger=mark if deletion else None,
            expired_through=mark,
            expired_entries=deletion.entries if deletion else 0,
            last_expired=deletion.last_message if deletion else None,
            checked_at=0,
            last_erasure=str(self._context.now),  # Only the lost head knew.
            # Where we cannot ask, assume a hold: the next run then judges by its stamp.
            hold=self._context.hold if state is None or self._cursor else None,
            compacted_before_start=bool(state and state.compacted_through),
        )

    def _gather(self, base: Head) -> None:
        """Find the segments that need no repair."""
        audit, catalog = self._audit, self._catalog
        self._valid = {id_: each for id_, each in audit.listed.items() if id_ not in audit.invalid}
        # A page that is lost can have listed the other ledgers of a shared object.
        runs = by_object(self._valid.values())
        whole = (run[0] for run in runs if not run[0].shared or len(run) == run[0].shared.ledgers)
        known = {*map(catalog.keys.object_of, whole), *audit.unlisted}
        unread = [
            each
            for each in audit.stored.values()
            if each.last > base.expired_through and each.key not in known
        ]
        results = self._context.pool.map(
            lambda each: self._context.auditor.examine(catalog, each.key, each.size), unread
        )
        objects = [each for each in (*audit.unlisted.values(), *results) if isinstance(each, list)]
        # Where a merge was cut short, the merged object goes before those that it was made from.
        for found in sorted(objects, key=lambda each: (each[0].segment.ledger, -len(each))):
            for each in filter(self._is_usable, found):
                self._valid.setdefault(each.metadata.ledger, each.segment)
                self._gaps += each.metadata.gaps
        for ledger in self._hot.values():
            if ledger.id in self._valid and self._valid[ledger.id].entries != ledger.entries:
                del self._valid[ledger.id]

    def _stored_ledgers(self, base: Head) -> set[int]:
        """Those that an object has, or would have if it were not damaged."""
        ledgers = set(self._valid)
        in_use = set(map(self._catalog.keys.object_of, self._valid.values()))
        for each in self._audit.stored.values():
            if each.last > base.expired_through and each.key not in in_use:
                ledgers |= {each.first, each.last, *(found.ledger for found in self._footer(each))}
        return ledgers | set(self._uncommitted)

    def _is_usable(self, found: CheckedSegment) -> bool:
        ledger, listed = found.metadata.ledger, self._audit.listed.get(found.metadata.ledger)
        if ledger in self._hot and (listed or ledger in self._uncommitted):
            return self._is_hot_one(found)
        # An object that is valid in itself proves the catalog wrong, unless it has less.
        return listed is None or found.segment.entries >= listed.entries

    def _is_hot_one(self, found: CheckedSegment) -> bool:
        assert self._state is not None
        hot, made_from = self._hot[found.metadata.ledger], found.metadata
        return made_from.created_at == self._state.created_at and made_from.entries == hot.entries

    def _replace(self, base: Head, ledger: int, previous: int | None) -> None:
        """Copy a ledger again if the broker has it, and else count it as lost."""
        listed, stored = self._audit.listed.get(ledger), self._object_with(ledger)
        footer = self._footer(stored) if stored else []
        metadata = next((each for each in footer if each.ledger == ledger), None)
        if recorded := listed or metadata:
            previous = recorded.previous
            self._gaps += metadata.gaps if metadata else ()
        is_placed = bool(recorded) or self._follows_known_ledger(base, ledger)
        if ledger in self._hot:
            if not is_placed:
                self._doubt_before(base, ledger, previous)
            with suppress(LedgerGoneError):
                self._valid[ledger] = self._copy(base, self._hot[ledger], previous, metadata)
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
            self._gaps.append(bucket_gap(after, ledger, cause, self._context.now, certain=False))

    def _object_with(self, ledger: int) -> StoredObject | None:
        """Its own object before a shared one, since a copy would overwrite that."""
        stored = self._audit.stored
        shared = (each for each in stored.values() if each.first <= ledger <= each.last)
        return stored.get(self._catalog.keys.segment(ledger)) or next(shared, None)

    def _footer(self, stored: StoredObject) -> list[SegmentMetadata]:
        """A damaged object's footer may still be valid."""
        if stored.key not in self._footers:
            self._footers[stored.key] = []
            with suppress(CorruptArchiveError, ObjectMissingError):
                found = self._catalog.objects.read_metadata(stored.key, stored.size)
                self._footers[stored.key] = found
        return self._footers[stored.key]

    def _copy(
        self, base: Head, hot: Ledger, previous: int | None, old: SegmentMetadata | None
    ) -> Segment:
        assert self._state is not None
        # Where the footer is damaged too, the catalog may still tell that the two differ.
        recorded, stored = old or self._audit.listed.get(hot.id), self._object_with(hot.id)
        is_of_another_generation = old is not None and old.created_at != self._state.created_at
        is_of_other_data = is_of_another_generation or (
            recorded and recorded.entries != hot.entries
        )
        if stored and is_of_other_data and stored.key not in self._set_aside:
            self._set_aside.add(stored.key)
            self.recopier.set_aside(stored)
        since = -1 if previous is None else previous
        known = {(gap.after, gap.before): gap for gap in (*self._gaps, *base.gaps)}.values()
        gaps = tuple(gap for gap in known if since <= gap.after and gap.before <= hot.id)
        gap = recorded and recorded.partial_gap
        loss = Loss(gap, old.lost if old else ((0, hot.entries),)) if gap else None
        info = ledger_info(self._generation, self._state, hot, previous, gaps)
        return self.recopier.copy_ledger(info, loss)
