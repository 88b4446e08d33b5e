"""Whether a gateway should be restarted, and whether it should be given clients.

Neither depends on the store or the broker. Their outage is the same for every replica, a restart
does not cure it, and live traffic needs no store.
"""

from collections.abc import Callable
from enum import Enum

from offloader.monitoring.server import HealthCheck

STUCK_SECONDS = 30.0


class Health(Enum):
    STARTING = "Starting."
    SERVING = "Serving."
    STOPPING = "Stopping."
    STUCK = "Not responding."


def health_checks(health: Callable[[], Health]) -> dict[str, HealthCheck]:
    def why_not_alive() -> str | None:
        return Health.STUCK.value if health() is Health.STUCK else None

    def why_not_ready() -> str | None:
        return None if (found := health()) is Health.SERVING else found.value

    return {"/livez": why_not_alive, "/readyz": why_not_ready, "/healthz": why_not_ready}
