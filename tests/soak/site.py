"""The servers and topics of one soak, and what all its threads share."""

import os
import threading
import time
from collections import Counter
from contextlib import suppress

import httpx
import yaml

from localstack.pulsar import CLUSTER, Pulsar
from localstack.s3 import Minio, s3_client
from tests.soak.archive import Archive
from tests.support import topics

NAMESPACE = "soak/shop"
BUCKET, PREFIX = "archive", "history"
TOPICS = {
    "orders": [f"orders-partition-{index}" for index in range(3)],
    "documents": ["documents"],
    "payments": [f"payments-partition-{index}" for index in range(2)],
}
PARTITIONS = [partition for partitions in TOPICS.values() for partition in partitions]
PATIENCE_SECONDS = 600  # enough for a crowded machine, so that only a real stall reaches it

_BROKER_SETTINGS = {
    "journalSyncData": True,
    "managedLedgerMaxEntriesPerLedger": 25,
    "transactionCoordinatorEnabled": True,
}


class StoppedError(Exception):
    """The soak is ending early, for a reason that another thread has given."""


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.broker = Pulsar(folder / "pulsar", _BROKER_SETTINGS, heap="1g")
        self.store = Minio(folder / "minio")
        self.archive = Archive(self._get, NAMESPACE)
        self.config = folder / "offloader.yaml"
        self.violations = []
        self.figures = Counter()
        self.stopping = threading.Event()
        self._s3 = s3_client(self.store.endpoint_url)
        self._began = time.monotonic()
        self._lock = threading.Lock()

    def start(self):
        self.broker.launch()
        self.store.start()
        self._s3.create_bucket(Bucket=BUCKET)
        self.broker.wait_until_ready()
        admin, tenant = self.broker.admin, NAMESPACE.partition("/")[0]
        clusters = {"allowedClusters": [CLUSTER]}
        admin.put(f"/admin/v2/tenants/{tenant}", json=clusters).raise_for_status()
        admin.put(f"/admin/v2/namespaces/{NAMESPACE}").raise_for_status()
        for topic, partitions in TOPICS.items():
            count = 0 if partitions == [topic] else len(partitions)
            topics.create_topic(admin, f"{NAMESPACE}/{topic}", partitions=count)
        settings = {
            "pulsar": {"service_url": self.broker.service_url, "admin_url": self.broker.admin_url},
            "store": {"url": f"s3://{BUCKET}/{PREFIX}", "endpoint_url": self.store.endpoint_url},
        }
        self.config.write_text(yaml.safe_dump(settings))
        # So small that merged objects fill up, and merges keep finding new work.
        policy = {"topics": [f"{NAMESPACE}/*"], "older_than": "0s", "share_under": "64KiB"}
        (self.folder / "policies").mkdir()
        (self.folder / "policies/shop.yaml").write_text(yaml.safe_dump(policy))

    def seconds(self):
        return time.monotonic() - self._began

    def say(self, text):
        minutes, seconds = divmod(int(self.seconds()), 60)
        os.write(1, f"{minutes:3}:{seconds:02}  {text}\n".encode())

    def count(self, *figure, by=1):
        with self._lock:
            self.figures[figure] += by

    def total(self, *figure):
        """Of all figures that begin so."""
        with self._lock:
            return sum(n for name, n in self.figures.items() if name[: len(figure)] == figure)

    def report(self, violation):
        self.violations.append(violation)
        self.say(f"VIOLATION  {violation}")

    def sleep(self, seconds):
        if self.stopping.wait(seconds):
            raise StoppedError

    def wait_until(self, condition, what):
        def is_met():
            self.sleep(0)
            return condition()

        return topics.wait_until(is_met, timeout=PATIENCE_SECONDS, what=what)

    def hot_ledgers(self, partition):
        return topics.ledger_ids(self.broker.admin, f"{NAMESPACE}/{partition}")

    def unsubscribe(self, partition, subscription):
        admin, path = self.broker.admin, topics.topic_path(f"{NAMESPACE}/{partition}")

        def is_gone():
            with suppress(httpx.TransportError):
                admin.delete(f"{path}/subscription/{subscription}", params={"force": True})
                left = admin.get(f"{path}/subscriptions")
                return left.is_success and subscription not in left.json()
            return False

        self.wait_until(is_gone, f"{subscription} to be deleted")

    def _get(self, key):
        try:
            return self._s3.get_object(Bucket=BUCKET, Key=f"{PREFIX}/{key}")["Body"].read()
        except self._s3.exceptions.NoSuchKey:
            return None
