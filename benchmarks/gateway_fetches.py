"""How many bytes of segments the gateway fetches to send each message once."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pulsar

from benchmarks import workloads
from benchmarks.bench import NAMESPACE, Bench
from benchmarks.report import Row, format_megabytes
from benchmarks.servers import BUCKET
from benchmarks.serving import Gateway, serving
from benchmarks.workloads import LARGE, MB, UNBATCHED, Workload
from localstack.s3 import s3_client
from offloader.topics import Topic

_PARTITION_BYTES = 8 * MB
_SLOW_RATE = 300
_MOST_FETCHED = 1.2


def fetches(bench: Bench) -> Iterator[Row]:
    """Nothing here is timed, so the slow consumer need not have the machine to itself."""
    with ThreadPoolExecutor(1) as background:
        slow = background.submit(_slow_consumer, bench, *_archive(bench, UNBATCHED, 0))
        for partitions, cache in (16, "128MiB"), (128, "512MiB"):
            config, topic, messages = _archive(bench, LARGE, partitions)
            with serving(config, "--cold-only", cache=cache) as gateway:
                bench.java.read(gateway.url, topic, messages)
                size = format_megabytes(bench.scaled(_PARTITION_BYTES))
                what = f"One Reader on {partitions} partitions of {size}, with a cache of {cache}"
                yield _row(bench, what, gateway, config)
        yield slow.result()


def _slow_consumer(bench: Bench, config: Path, topic: str, messages: int) -> Row:
    with serving(config, "--cold-only") as gateway:
        client = gateway.client()
        consumer = client.subscribe(topic, "slow", initial_position=pulsar.InitialPosition.Earliest)
        for _ in range(messages):
            consumer.acknowledge(consumer.receive(60_000))
            time.sleep(1 / _SLOW_RATE)
        client.close()
        return _row(bench, f"A consumer at {_SLOW_RATE} messages a second", gateway, config)


def _archive(bench: Bench, workload: Workload, partitions: int) -> tuple[Path, str, int]:
    """Its configuration file, its one topic, and how many messages that has."""
    topic = Topic.parse(f"{NAMESPACE}/fetches-{time.time_ns()}")
    bench.broker.provisioning.create(topic, partitions)
    count = bench.scaled(_PARTITION_BYTES // workload.message_size)
    entries = list(workloads.entries(workload, count))
    names = [str(topic.partition(index)) for index in range(partitions)] or [str(topic)]
    with ThreadPoolExecutor(4) as pool:
        messages = sum(pool.map(lambda name: bench.fill(name, entries).messages, names))
    config = bench.new_archive(str(topic))
    bench.offloader(config, "run", "--quiet")
    return config, topic.url, messages


def _row(bench: Bench, what: str, gateway: Gateway, config: Path) -> Row:
    s3 = s3_client(bench.servers.store_url)
    listed = s3.list_objects_v2(Bucket=BUCKET, Prefix=f"{config.parent.name}/data/")
    stored = sum(each["Size"] for each in listed["Contents"])
    fetched = gateway.metric("fetched_bytes_total")
    figures = f"{format_megabytes(fetched)} fetched", f"stored: {format_megabytes(stored)}"
    ratio = fetched / stored
    return Row(what, *figures, f"{ratio:.2f}", f"≤ {_MOST_FETCHED}", ratio <= _MOST_FETCHED)
