"""Two brokers, their bookies and ZooKeeper, each in its own process.

A standalone cannot be one of the brokers: it tells every client to connect through it.
"""

import socket
from pathlib import Path

from localstack.cache import run_installer
from localstack.jvm import JavaServer, Settings, java_command
from localstack.process import LOOPBACK, free_port
from localstack.pulsar import BOOKIE_SETTINGS, CLUSTER, ONE_BOOKIE, Broker

_STOCK_BOOKIES = 3  # a ledger takes two, which leaves one to replace a bookie that dies
_FOR_TESTS: Settings = {
    **ONE_BOOKIE,
    # Topics move only when they are told to.
    "loadBalancerSheddingEnabled": False,
    "loadBalancerAutoBundleSplitEnabled": False,
    "clusterMigrationCheckDurationSeconds": 1,
}


class _Listener(JavaServer):
    """Ready once its port is open."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, {})
        self.port = free_port()

    def is_ready(self) -> bool:
        with socket.create_connection((LOOPBACK, self.port)):
            return True


class _ZooKeeper(_Listener):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.address = f"{LOOPBACK}:{self.port}"
        self.settings |= {
            "clientPortAddress": LOOPBACK,
            "clientPort": self.port,
            "dataDir": self.data,
            "admin.enableServer": False,
            "forceSync": "no",
        }

    def main(self, config: Path) -> list[str | Path]:
        return ["org.apache.zookeeper.server.ZooKeeperServerMain", config]


class _Bookie(_Listener):
    def __init__(self, folder: Path, zookeeper: _ZooKeeper) -> None:
        super().__init__(folder)
        self.settings |= {
            **BOOKIE_SETTINGS,
            "bookiePort": self.port,
            "metadataServiceUri": f"zk+hierarchical://{zookeeper.address}/ledgers",
            "journalDirectories": self.data / "journal",
            "ledgerDirectories": self.data / "ledgers",
        }

    def main(self, config: Path) -> list[str | Path]:
        return ["org.apache.bookkeeper.server.Main", "--conf", config]


class TwoBrokers:
    """`service_url`, `admin_url` and `admin` are those of the first of `.brokers`.

    With `stock`, it has three bookies, and Pulsar's own timers, limits and load balancing.
    """

    def __init__(self, folder: Path, *, stock: bool = False) -> None:
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self._zookeeper = _ZooKeeper(folder / "zookeeper")
        self.bookies = [
            _Bookie(folder / f"bookie-{number}", self._zookeeper)
            for number in range(_STOCK_BOOKIES if stock else 1)
        ]
        self._metadata_url = f"zk:{self._zookeeper.address}"
        settings: Settings = {
            **({} if stock else _FOR_TESTS),
            "metadataStoreUrl": self._metadata_url,
            "loadBalancerOverrideBrokerNicSpeedGbps": 1,  # or 3.0 fails in a virtual machine
        }
        self.brokers = [
            Broker(folder / name, settings, stock=stock) for name in ("first", "second")
        ]
        first = self.brokers[0]
        self.service_url = first.service_url
        self.admin_url = first.admin_url
        self.admin = first.admin

    def start(self) -> None:
        self._zookeeper.start()
        self._create_metadata()
        servers = (*self.bookies, *self.brokers)
        for server in servers:
            server.launch()
        for server in servers:
            server.wait_until_ready()

    def kill(self) -> None:
        for server in (*self.brokers, *self.bookies, self._zookeeper):
            server.kill()

    def _create_metadata(self) -> None:
        arguments = [
            "org.apache.pulsar.PulsarClusterMetadataSetup",
            *("--cluster", CLUSTER),
            *("--metadata-store", self._metadata_url),
            *("--configuration-metadata-store", self._metadata_url),
            *("--web-service-url", self.admin_url),
            *("--broker-service-url", self.service_url),
        ]
        run_installer([*java_command(self._zookeeper.version), *arguments], self.folder)
