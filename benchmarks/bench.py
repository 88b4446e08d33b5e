"""What a section works with: a broker, a store, and workloads that are published on first use."""

import json
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path

import httpx
import yaml

from benchmarks import workloads
from benchmarks.java_reader import JavaReader
from benchmarks.measuring import Sample, measure
from benchmarks.servers import BUCKET, Servers
from benchmarks.workloads import Workload
from localstack.s3 import s3_client
from offloader.broker import Broker
from offloader.config import PulsarSettings
from offloader.topics import Topic

NAMESPACE = "public/default"

_ENTRIES_IN_FLIGHT = 200


@dataclass(frozen=True)
class Published:
    """A topic whose messages are all in one closed ledger, which the broker keeps for ever."""

    topic: str
    messages: int
    entries: int
    size: int  # of the ledger


def new_topic(name: str) -> str:
    return f"{NAMESPACE}/{name}-{secrets.token_hex(4)}"


class Bench:
    def __init__(self, servers: Servers, folder: Path, scale: float, only: Iterable[str]) -> None:
        self.servers = servers
        self.folder = folder
        self.scale = scale
        self.admin = httpx.Client(
            base_url=f"{servers.admin_url}/admin/v2", timeout=60, trust_env=False
        )
        self.broker = Broker(
            PulsarSettings(service_url=servers.service_url, admin_url=servers.admin_url)
        )
        self._only = set(only)
        for_ever = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}
        self.admin.post(f"/namespaces/{NAMESPACE}/retention", json=for_ever).raise_for_status()

    def close(self) -> None:
        if "java" in vars(self):
            self.java.close()
        self.broker.close()
        self.admin.close()

    @cached_property
    def java(self) -> JavaReader:
        return JavaReader()

    def chosen(self, among: Iterable[Workload]) -> list[Workload]:
        """Those that the command line asks for."""
        return [each for each in among if not self._only or each.name in self._only]

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def seconds(self, at_full_size: float) -> float:
        """For how long to sample something that is too slow to run to its end."""
        return max(0.5, at_full_size * min(self.scale, 1))

    def hot(self, workload: Workload) -> Published:
        count = self.scaled(workload.size // workload.message_size)
        entries = workloads.entries(workload, count)
        return self.kept(self._name(workload), partial(self.publish, entries=entries))

    def kept(self, name: str, publish: Callable[[str], Published]) -> Published:
        """What is kept under this name. The first time, `publish` makes it in a new topic."""
        record = self.folder / f"{name}.json"
        if not record.exists():
            published = publish(new_topic(name))
            record.write_text(json.dumps(asdict(published)))
        return Published(**json.loads(record.read_text()))

    def cold(self, workload: Workload) -> Path:
        """The configuration file of an archive that holds the workload. It stays hot too."""
        return self.kept_archive(self.hot(workload))

    def kept_archive(self, published: Published) -> Path:
        """As `archived`, but only the first time for this topic."""
        record = self.folder / f"{published.topic.rpartition('/')[2]}.archive"
        if not record.exists():
            record.write_text(str(self.archived(published)))
        return Path(record.read_text())

    def archived(self, *published: Published) -> Path:
        """The configuration file of a new archive that holds these."""
        config = self.new_archive(*(each.topic for each in published))
        self.offloader(config, "run", "--quiet")
        return config

    def publish(self, topic: str, entries: Iterable[tuple[bytes, int]]) -> Published:
        """Create the topic, and fill it."""
        self.broker.provisioning.create(Topic.parse(topic), 0)
        return self.fill(topic, entries)

    def fill(self, topic: str, entries: Iterable[tuple[bytes, int]]) -> Published:
        """Send each (entry, its number of messages) to one partition, and close the ledger."""
        partition = Topic.parse(topic)
        sent = messages = 0
        with self.broker.producer(partition, "benchmark") as producer:
            for sent, (entry, count) in enumerate(entries, 1):
                producer.send(entry, messages=count, is_chunk=False)
                messages += count
                if sent > _ENTRIES_IN_FLIGHT:
                    producer.receipt()
            for _ in range(min(sent, _ENTRIES_IN_FLIGHT)):
                producer.receipt()
        self.uncache(topic)
        size = sum(ledger.size for ledger in self.broker.admin.state(partition).ledgers)
        return Published(partition.url, messages, sent, size)

    def uncache(self, topic: str) -> None:
        """Empty the broker's cache of the topic, so that the next read goes to the bookie."""
        self.broker.admin.unload(Topic.parse(topic))
        self.broker.admin.state(Topic.parse(topic))

    def new_archive(self, *topics: str) -> Path:
        """The configuration file of an empty archive, whose policy offloads these at once."""
        folder = self.folder / f"archive-{secrets.token_hex(4)}"
        (folder / "policies").mkdir(parents=True)
        policy = {"topics": list(topics), "older_than": "0s"}
        (folder / "policies/all.yaml").write_text(yaml.safe_dump(policy))
        servers = self.servers
        settings = {
            "pulsar": {"service_url": servers.service_url, "admin_url": servers.admin_url},
            "store": {"url": f"s3://{BUCKET}/{folder.name}", "endpoint_url": servers.store_url},
            "policies": "policies",
        }
        config = folder / "offloader.yaml"
        config.write_text(yaml.safe_dump(settings))
        return config

    @contextmanager
    def scratch_archive(self, *topics: str) -> Iterator[Path]:
        """A new archive whose objects are deleted afterwards, to spare the disk."""
        config = self.new_archive(*topics)
        yield config
        s3 = s3_client(self.servers.store_url)
        listed = s3.list_objects_v2(Bucket=BUCKET, Prefix=f"{config.parent.name}/")
        for each in listed.get("Contents", []):
            s3.delete_object(Bucket=BUCKET, Key=each["Key"])

    def offloader(self, config: Path, *arguments: str) -> Sample:
        """Run a command as cron would, for its `seconds` and `memory`. Its output is dropped."""
        return measure("benchmarks.subjects.command:offloader", "--config", config, *arguments)

    def _name(self, workload: Workload) -> str:
        return f"{workload.name}-{self.scaled(workload.size)}"
