"""Carrying out a plan. Every step may be repeated, so running it again is how it resumes."""

import logging
from collections.abc import Callable

from offloader.broker import Broker
from offloader.jobs.findings import Finding
from offloader.restore.id_map import check_writable, write_map
from offloader.restore.plan import Plan, check_again
from offloader.restore.publish import Sender

log = logging.getLogger(__name__)


def execute(broker: Broker, plan: Plan, on_stored: Callable[[int], None]) -> list[Finding]:
    """`on_stored` hears of messages and chunks as their receipts come. The trails keep count."""
    request = plan.request
    if request.id_map:
        check_writable(request.id_map)
    if plan.creates:
        broker.provisioning.create(request.into.base, plan.partition_count)
        check_again(broker, plan)
    busy = [part for part in plan.parts if part.volume.messages or part.volume.chunks]
    if busy:
        first = busy[0].trail.partition
        schemas = [each for own in plan.schemas.values() for each in own.oldest_first]
        versions = {each: broker.register_schema(first, each) for each in schemas}
        # A topic can turn away producers that declare no schema.
        declared = schemas[-1] if schemas else None

        def renumber(generation: int, ledger: int, version: bytes) -> bytes | None:
            schema = plan.schemas[generation].meaning(ledger, version)
            return versions[schema] if schema else None

        # All of them before anything is sent, since each holds the end of its partition.
        for part in plan.parts:
            part.bookmark.place()
        for part in busy:
            # One partition after another, so that memory does not grow with their number.
            try:
                Sender(broker, request, part, declared, renumber, on_stored).run()
            except BaseException:
                log.warning(
                    "The restore is unfinished. The same command carries on. Until then the "
                    "subscription %s keeps the broker from deleting what is newer on %s.",
                    part.bookmark.subscription,
                    request.into.base,
                )
                raise
    trails = [part.trail for part in plan.parts]
    findings = []
    if request.id_map:
        is_all = plan.generation == "all"
        findings = write_map(broker, trails, request.id_map, names_generation=is_all)
    for part in plan.parts:
        part.bookmark.record(part.trail)
    for part in plan.parts:
        part.bookmark.remove()
    return findings
