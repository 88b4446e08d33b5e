"""Whether a blue-green migration is taking a namespace to another cluster."""

from contextlib import suppress

from offloader.broker.admin.paths import path_part
from offloader.broker.admin.rest import NotFoundError, NotOfferedError, Rest
from offloader.errors import AccessDeniedError


def is_flagged(rest: Rest, cluster: str | None, tenant: str, namespace: str) -> bool | None:
    """By the namespace's flag or the cluster's. None if it may be by one that we cannot read.

    A tenant admin can read the first, and only a superuser the second.
    """
    purpose = f"ask whether {tenant}/{namespace} is migrating"

    def flag(*paths: str) -> bool | None:
        """From the first path that this broker has."""
        for path in paths:
            try:
                with suppress(NotFoundError, NotOfferedError):
                    return bool((rest.get(path, purpose) or {}).get("migrated"))
            except AccessDeniedError:
                return None
        return False

    flags: list[bool | None] = [
        flag(f"namespaces/{path_part(tenant)}/{path_part(namespace)}"),
        None,
    ]
    if cluster:
        # Pulsar 3.0 keeps it with the cluster's addresses.
        flags[1] = flag(f"clusters/{path_part(cluster)}/migrate", f"clusters/{path_part(cluster)}")
    return True if any(flags) else None if None in flags else False
