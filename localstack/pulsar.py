"""A Pulsar broker, alone or with its bookie and metadata store in the same process."""

import re
import socket
from pathlib import Path

from localstack.errors import StackError
from localstack.jvm import JavaServer, Settings
from localstack.process import LOOPBACK, free_port
from localstack.server import http_client

CLUSTER = "standalone"

BOOKIE_SETTINGS: Settings = {
    "advertisedAddress": LOOPBACK,
    "listeningInterface": socket.if_indextoname(1),
    "allowLoopback": True,
    "nettyMaxFrameSizeBytes": 5_253_120,  # room for the largest message, as in stock Pulsar
    # Light on a laptop, even one with a nearly full disk.
    "journalSyncData": False,
    "dbStorage_writeCacheMaxSizeMb": 128,
    "dbStorage_readAheadCacheMaxSizeMb": 128,
    "diskUsageThreshold": 0.999,
    "diskUsageWarnThreshold": 0.999,
}

ONE_BOOKIE: Settings = {
    "managedLedgerDefaultEnsembleSize": 1,
    "managedLedgerDefaultWriteQuorum": 1,
    "managedLedgerDefaultAckQuorum": 1,
}

_BROKER_SETTINGS: Settings = {
    "clusterName": CLUSTER,
    "bindAddress": LOOPBACK,
    "advertisedAddress": LOOPBACK,
}

_QUICK_TIMERS: Settings = {
    "brokerDeleteInactiveTopicsEnabled": False,
    # A ledger closes when it is full or its topic is unloaded, however young it is.
    "managedLedgerMaxEntriesPerLedger": 50_000,
    "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    # Trimming, quotas and expiry act as soon as the broker allows.
    "retentionCheckIntervalInSeconds": 1,
    # Trimming follows stored positions, and an ack soon after another is stored only at a flush.
    "managedLedgerCursorPositionFlushSeconds": 1,
    "backlogQuotaCheckIntervalInSeconds": 1,
    "messageExpiryCheckIntervalInMinutes": 1,
    "subscriptionExpiryCheckIntervalInMinutes": 1,
    # By default it visits every ledger a hundred times a second, which keeps an idle broker busy.
    "managedLedgerCacheEvictionIntervalMs": 1000,
}

_STANDALONE_SETTINGS: Settings = {
    **BOOKIE_SETTINGS,
    **ONE_BOOKIE,
    "loadManagerClassName": "org.apache.pulsar.broker.loadbalance.NoopLoadManager",
    "loadBalancerEnabled": False,
    "allowEphemeralPorts": True,  # without which standalone ignores --bookkeeper-port
}


class Broker(JavaServer):
    """`settings` are lines of broker.conf. `.admin` is an HTTP client on the admin port.

    With `stock`, its timers and limits are Pulsar's own, and not those that suit a test.
    """

    def __init__(
        self,
        folder: Path,
        settings: Settings | None = None,
        *,
        version: str | None = None,
        heap: str = "768m",
        quick_start: bool = True,
        stock: bool = False,
    ) -> None:
        service_port, admin_port = free_port(), free_port()
        self.service_url = f"pulsar://{LOOPBACK}:{service_port}"
        self.admin_url = f"http://{LOOPBACK}:{admin_port}"
        self.admin = http_client(self.admin_url)
        ports = {"brokerServicePort": service_port, "webServicePort": admin_port}
        timers = {} if stock else _QUICK_TIMERS
        settings = {**self.defaults(), **timers, **ports, **(settings or {})}
        super().__init__(folder, settings, version=version, heap=heap, quick_start=quick_start)

    def defaults(self) -> Settings:
        return _BROKER_SETTINGS

    def main(self, config: Path) -> list[str | Path]:
        return ["org.apache.pulsar.PulsarBrokerStarter", "--broker-conf", config]

    def is_ready(self) -> bool:
        if not self.admin.get("/admin/v2/brokers/ready").is_success:
            return False
        # Standalone makes this namespace last of all.
        reply = self.admin.get("/admin/v2/namespaces/public")
        return reply.is_success and "public/default" in reply.json()


class Pulsar(Broker):
    """Standalone: a whole cluster in one process."""

    def defaults(self) -> Settings:
        return {**super().defaults(), **_STANDALONE_SETTINGS, "bookiePort": free_port()}

    def main(self, config: Path) -> list[str | Path]:
        # Pulsar pastes this path into a URL as it is.
        if unfit := re.search(r'[\s"%<>\\^`{|}]', str(self.data)):
            raise StackError(f"Pulsar cannot run in {self.folder}: its path has {unfit[0]!r}.")
        return [
            "org.apache.pulsar.PulsarStandaloneStarter",
            *("--config", config),
            *("--metadata-dir", self.data / "metadata"),
            *("--bookkeeper-dir", self.data / "bookie"),
            *("--bookkeeper-port", str(self.settings["bookiePort"])),
            *("--advertised-address", LOOPBACK),
            "--no-functions-worker",
            "--no-stream-storage",
        ]
