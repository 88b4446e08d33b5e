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

    of_namespace = flag(f"namespaces/{path_part(tenant)}/{path_part(namespace)}")
    path = cluster and f"clusters/{path_part(cluster)}"
    # Pulsar 3.0 keeps it with the cluster's addresses.
    flags = of_namespace, flag(f"{path}/migrate", path) if path else None
    return True if any(flags) else None if None in flags else False
