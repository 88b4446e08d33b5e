"""Locking a topic's history against expiry, purge and erase, and lifting such a lock."""

from collections.abc import Iterator

from offloader.catalog import Catalog
from offloader.catalog.protection import Lock, Protection, edit_protection, load_protection
from offloader.findings import Finding, Level
from offloader.topics import Topic


def lock(catalog: Catalog, topic: Topic, reason: str, by: str, now: int) -> Protection:
    """Once this returns, no deletion or erasure can begin. Doing it again adds no second lock."""

    def locked(found: Protection) -> Protection:
        if any(each.reason == reason for each in found.locks_in_force):
            return found
        return found.changed(locks=(*found.locks, Lock(reason=reason, by=by, at=now)))

    protection = edit_protection(catalog.store, topic, locked)
    # A deletion that has already looked for locks now fails to write its head, and looks again.
    for partition, generation in catalog.require_topic(topic).all_partitions():
        catalog.unloaded(partition, generation).fence()
    return protection


def unlock(catalog: Catalog, topic: Topic, reason: str | None, by: str, now: int) -> list[Lock]:
    """Lift the lock with that reason, or with None all that are now in force. Returns those."""
    in_force = load_protection(catalog.store, topic).locks_in_force
    chosen = [each for each in in_force if reason in (None, each.reason)]

    def lifted(each: Lock) -> Lock:
        return each.changed(lifted_at=now, lifted_by=by) if each in chosen else each

    if chosen:
        edit_protection(
            catalog.store, topic, lambda found: found.changed(locks=tuple(map(lifted, found.locks)))
        )
    return chosen


def earlier_erasures(protection: Protection) -> Iterator[Finding]:
    """A lock cannot take back an erasure that was in force before it."""
    if protection.erasing:
        topic = Topic.parse(protection.topic)
        text = (
            f"An erasure in {topic} began before the lock, and still holds: its messages leave the "
            "bucket, and are not copied from the broker."
        )
        yield Finding("locked", Level.WARNING, text, topic=topic)
