"""What `run`, `plan`, `status`, `doctor` and `policy validate` say about encryption."""

from collections.abc import Callable, Iterable, Iterator

from offloader.catalog import Catalog, Head
from offloader.catalog.key_checks import check_key, new_wrapped_secret
from offloader.catalog.key_use import KeyUse
from offloader.catalog.protection import Protection, load_protections
from offloader.errors import OffloaderError
from offloader.findings import Finding, Level, distinct
from offloader.jobs.failures import finding_of
from offloader.jobs.parallel import ParallelMap
from offloader.policy.model import Policy
from offloader.policy.patterns import as_pattern
from offloader.topics import Topic

_ENCRYPT = ("offloader", "encrypt")


def due_key(policy: Policy | None, protection: Protection) -> str | None:
    """The policy's key comes first, since no run records it on a topic that has been deleted."""
    return (policy.encryption_key if policy else None) or protection.encryption_key


def clear_history(head: Head | None, key: str | None, level: Level) -> Iterator[Finding]:
    """If `key` is the topic's, and some segments are not under it. It reads no page."""
    if head is None or key is None:
        return
    clear, used = KeyUse.of(head)
    parts = [f"{clear:,} segment{'' if clear == 1 else 's'} in clear"] if clear else []
    parts += [f"segments under the former key {name}" for name in sorted(used - {key})]
    if parts:
        partition = Topic.parse(head.topic)
        where = f" (generation {head.generation})" if head.generation > 1 else ""
        text = f"{partition}{where} still has {', and '.join(parts)}."
        remedy, topic = "To put all under the topic's present key:", as_pattern(partition.base)
        yield Finding(
            "clear-history", level, text, remedy, _ENCRYPT, topic=partition, argument=topic
        )


def clear_histories(
    heads: Iterable[Head], key_of: Callable[[Topic], str | None]
) -> Iterator[Finding]:
    """For `plan` and `status`. A run makes these notes instead, so that cron sends no mail."""
    for head in heads:
        yield from clear_history(head, key_of(Topic.parse(head.topic).base), Level.WARNING)


def policy_keys(policies: Iterable[Policy]) -> list[str]:
    return sorted({p.encryption_key for p in policies if p.enabled and p.encryption_key})


def unusable_keys(catalog: Catalog, names: Iterable[str]) -> Iterator[Finding]:
    """An error for each key that a run could not write with. It writes nothing."""
    for name in names:
        try:
            new_wrapped_secret(catalog.keyring, name)
            check_key(catalog.store, catalog.keyring, name)
        except OffloaderError as error:
            yield finding_of(error)


def key_faults(
    catalog: Catalog, policies: Iterable[Policy], topics: Iterable[Topic]
) -> tuple[list[str], list[Finding]]:
    """The keys that these policies and topics have, and why a run would fail with them."""
    parallel, protection_of = ParallelMap(), load_protections(catalog.store)
    names = set(policy_keys(policies))

    def check(topic: Topic) -> None:
        if encryption := protection_of(topic).encryption:
            names.add(encryption.key)
            try:
                catalog.keyring.unwrap(*encryption)
            except OffloaderError as error:
                parallel.findings.append(finding_of(error))

    parallel.map(check, topics, lambda topic: topic)
    return sorted(names), distinct([*parallel.findings, *unusable_keys(catalog, sorted(names))])
