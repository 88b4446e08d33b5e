"""Reading the bucket."""

import time
from collections.abc import Iterator
from itertools import chain

import botocore.handlers

import offloader
from benchmarks.subjects.touching import touch_each_field
from offloader.config import load_config
from offloader.reading.partition_stream import PartitionStream
from offloader.reading.tiers import find_sources, open_tiers
from offloader.topics import Topic


def add_latency(seconds: float) -> None:
    """To each S3 request of this process. A proxy would also take processor time from it."""
    botocore.handlers.BUILTIN_HANDLERS.append(("before-send.s3", lambda **_: time.sleep(seconds)))


def batches(config: str, topic: str, latency: float = 0) -> Iterator[int]:
    """Every column, as Arrow."""
    if latency:
        add_latency(latency)
    with open_tiers(load_config(config), cold_only=True) as tiers:
        sources = find_sources(tiers, Topic.parse(topic))
        for rows in chain.from_iterable(PartitionStream(tiers, each).read() for each in sources):
            yield rows.num_rows


def read(config: str, topic: str, messages: int) -> Iterator[int]:
    import pulsar

    with offloader.connect(config, cold_only=True) as client:
        yield from touch_each_field(
            client.create_reader(topic, pulsar.MessageId.earliest), messages
        )
