"""What a run does to its hold on one partition. `PartitionRun` decides when."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from offloader.broker import Hold, Ledger, Limits, PartitionState
from offloader.catalog import HoldIdentity
from offloader.catalog.gaps import stamp, stamped_by
from offloader.errors import AccessDeniedError, OffloaderError
from offloader.jobs.context import JobContext
from offloader.jobs.findings import Finding, Level
from offloader.offload.hold.choice import HoldNames
from offloader.offload.plan import history_can_be_held
from offloader.policy.model import Policy
from offloader.policy.patterns import as_argument
from offloader.positions import Position
from offloader.topics import Topic
from offloader.units import now_millis


class PartitionHold:
    """From `take` until `close`, this run is connected to the hold, which is its lease."""

    def __init__(self, deployment: JobContext, partition: Topic, identity: HoldIdentity) -> None:
        self._broker = deployment.broker
        self._url = deployment.catalog.store.url
        self._partition = partition
        self._hold: Hold | None = None
        self.identity = identity
        self.names = HoldNames.of(deployment.config, identity.archive)
        self.position: Position | None = None  # as this run last saw it, or left it

    @property
    def is_taken(self) -> bool:
        return self._hold is not None

    @property
    def _taken(self) -> Hold:
        assert self._hold is not None
        return self._hold

    def take(self, state: PartitionState, policy: Policy, limits: Limits) -> None:
        """Makes the subscription if need be. Raises HoldBusyError if another run has it."""
        name, archive = self.identity.name, self.identity.archive
        if stamped_by(state.cursors.get(name)) not in (None, archive):
            raise OffloaderError(
                f"{self._partition} is held by another archive that was at {self._url} before "
                "this one, or is at that URL in another store. If that archive is gone for good, "
                f"remove its hold with `offloader unhold {as_argument(self._partition.base)}`."
            )
        # A former hold keeps the history meanwhile, and tells how much of it is to be held.
        fits = not self.names.former(state) and history_can_be_held(
            self._broker, state, policy, limits, now_millis()
        )
        labels = {"offloader.archive": f"{archive:012x}", "offloader.url": self._url}
        self._hold = self._broker.hold(self._partition, name, labels, at_latest=not fits)

    def take_over(self, state: PartitionState) -> bool:
        """Bring a hold that is not yet in service back to a former one. True if it was moved."""
        is_in_service = stamped_by(state.cursors.get(self.identity.name)) is not None
        behind = self.names.position(state)
        if is_in_service or behind is None or not self.names.former(state):
            return False
        for ledger in state.ledgers:
            if ledger.entries and behind < _end_of(ledger):
                self._taken.take_back(max(behind.next_entry(), Position(ledger.id, 0)))
                return True
        return False

    def stamped(self, state: PartitionState) -> PartitionState | None:
        """Vouch for the hold where `state` has it. None if it has moved since."""
        cursor = state.cursors.get(self.identity.name)
        if self._hold is None or cursor is None or stamped_by(cursor) is not None:
            return state
        properties = stamp(self.identity, -1)
        if not self._hold.set_properties(cursor.mark_delete, properties):
            return None
        cursors = {**state.cursors, self.identity.name: replace(cursor, properties=properties)}
        return replace(state, cursors=cursors)

    def keeps(self, ledger: Ledger) -> bool:
        return self.position is not None and self.position < _end_of(ledger)

    def was_moved_back(self) -> bool:
        assert self.position is not None
        return self._taken.position() < self.position

    def move_past(self, ledger: Ledger, *, is_committed: bool) -> None:
        """The stamp vouches for the catalog, so it names only a ledger that is committed."""
        target = _end_of(ledger)
        properties = stamp(self.identity, ledger.id if is_committed else -1)
        self.position = self._taken.release(target, properties)
        if self.position < target:
            raise OffloaderError(
                f"{self._partition}: the broker left the hold at {self.position} when asked "
                f"to move it to {target}. The next run will try again."
            )

    def can_shrink(self, state: PartitionState) -> bool:
        """Whether all that it keeps is the open ledger, and more than one entry of that."""
        *closed, last = state.ledgers
        if self._hold is None or self.position is None or any(map(self.keeps, closed)):
            return False
        return last.entries > 1 and self.position < Position(last.id, last.entries - 2)

    def shrink(self, ledger: Ledger, last_committed: int | None) -> None:
        """Hold only the ledger's last entry, which keeps all of it."""
        properties = stamp(self.identity, -1 if last_committed is None else last_committed)
        self.position = self._taken.release(Position(ledger.id, ledger.entries - 2), properties)

    @contextmanager
    def covering(self, ledger: Ledger, limits: Limits) -> Iterator[None]:
        """For sealing a ledger that it has passed. One entry adds little to the backlog."""
        self._taken.take_back(_end_of(ledger))
        try:
            yield
        except AccessDeniedError:
            if limits.quota_age:
                # The ledger stays open, and an old message in the hold would block producers.
                self._taken.release(_end_of(ledger), stamp(self.identity, -1))
            raise

    def remove_spare(self, state: PartitionState) -> list[Finding]:
        """Delete those under former names, and the present one too unless it is taken."""
        findings = []
        for name in self.names.former(state) if self.is_taken else self.names.present(state):
            try:
                self._broker.admin.delete_subscription(self._partition, name)
            except AccessDeniedError as error:
                command = ("topics", "unsubscribe", self._partition.url, "--subscription", name)
                text = (
                    f"{error} That hold is no longer used, and will fill the broker's disks. "
                    f"Remove it with `pulsar-admin {shlex.join(command)}`."
                )
                findings.append(Finding(Level.RISK, text, self._partition))
        return findings

    def renew_lease(self) -> None:
        if self._hold is not None:
            self._hold.position()

    def step_aside(self) -> None:
        """Give up the lease until the next call."""
        self._taken.step_aside()

    def close(self) -> None:
        if self._hold is not None:
            self._hold.close()
            self._hold = None


def _end_of(ledger: Ledger) -> Position:
    return Position(ledger.id, ledger.entries - 1)
