"""Kafka's Java consumer through `offloader serve`, against Pulsar's Java Reader at the broker."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench, Published
from benchmarks.gateway import REPEATS_NEAR_PARITY, trim
from benchmarks.java_reader import JavaReader
from benchmarks.measuring import Sample, medians
from benchmarks.reading import SAMPLE_SECONDS, java_on_the_broker
from benchmarks.report import Row, compare
from benchmarks.serving import serving
from benchmarks.workloads import LARGE, SMALL
from localstack import programs
from localstack.process import LOOPBACK, free_port
from offloader.topics import Topic


def rates(bench: Bench) -> Iterator[Row]:
    with closing(JavaReader("DrainKafka", programs.kafka_jars())) as consumer:
        for workload in bench.chosen([SMALL, LARGE]):
            trimmed = trim(bench, workload)
            read = partial(_read, bench, consumer, trimmed.config)
            contenders = (
                partial(read, trimmed.published),
                partial(read, bench.hot(workload), is_hot=True),
                partial(java_on_the_broker, bench, workload),
            )
            for warm_up in contenders:
                warm_up()
            cold, hot, direct = medians(*contenders, repeats=REPEATS_NEAR_PARITY)
            at_least = 1 if workload is SMALL else None
            yield compare(f"Cold, {workload.title}", cold, "broker", direct, at_least)
            yield compare(f"Hot, {workload.title}", hot, "broker", direct)


def _read(
    bench: Bench, consumer: JavaReader, config: Path, topic: Published, *, is_hot: bool = False
) -> Sample:
    """Through a new gateway, so that nothing is in its cache."""
    if is_hot:
        bench.uncache(topic.topic)
    address, name = f"{LOOPBACK}:{free_port()}", str(Topic.parse(topic.topic))
    with serving(config, "--kafka-listen", address):
        return consumer.read(address, name, topic.messages, bench.seconds(SAMPLE_SECONDS))
