"""Reading the bucket, against reading the same messages from the broker."""

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.measuring import Sample, measure, medians
from benchmarks.report import Row, compare
from benchmarks.workloads import PLAIN, SECOND_FAMILY, SMALL, STANDARD, Workload

SAMPLE_SECONDS = 2
_LATENCY_SECONDS = 0.05


def arrow(bench: Bench) -> Iterator[Row]:
    for workload in bench.chosen([*STANDARD, *SECOND_FAMILY]):
        java_on_the_broker(bench, workload)  # warms up its JVM
        ours, java = medians(
            partial(_batches, bench, workload), partial(java_on_the_broker, bench, workload)
        )
        at_least = 8 if workload.message_size == SMALL.message_size else 4
        yield compare(workload.title, ours, "Java", java, at_least if workload.batched else 15)


def latency(bench: Bench) -> Iterator[Row]:
    for workload in bench.chosen(PLAIN):
        far, near = medians(
            partial(_batches, bench, workload, _LATENCY_SECONDS), partial(_batches, bench, workload)
        )
        yield compare(workload.title, far, "none added", near, 0.7)


def python_reader(bench: Bench) -> Iterator[Row]:
    for workload in bench.chosen([*PLAIN, *SECOND_FAMILY]):
        ours, stock = medians(partial(_ours, bench, workload), partial(_stock, bench, workload))
        yield compare(workload.title, ours, "pulsar-client", stock, 2)


def java_on_the_broker(bench: Bench, workload: Workload) -> Sample:
    hot = bench.hot(workload)
    bench.uncache(hot.topic)
    seconds = bench.seconds(SAMPLE_SECONDS)
    return bench.java.read(bench.servers.service_url, hot.topic, hot.messages, seconds)


def _batches(bench: Bench, workload: Workload, latency: float = 0) -> Sample:
    config, topic = bench.cold(workload), bench.hot(workload).topic
    return measure("benchmarks.subjects.cold:batches", config, topic, latency)


def _ours(bench: Bench, workload: Workload) -> Sample:
    hot = bench.hot(workload)
    arguments = (bench.cold(workload), hot.topic, hot.messages)
    seconds = bench.seconds(SAMPLE_SECONDS)
    return measure("benchmarks.subjects.cold:read", *arguments, seconds=seconds)


def _stock(bench: Bench, workload: Workload) -> Sample:
    hot = bench.hot(workload)
    bench.uncache(hot.topic)
    arguments = (bench.servers.service_url, hot.topic, hot.messages)
    seconds = bench.seconds(SAMPLE_SECONDS)
    return measure("benchmarks.subjects.stock:read", *arguments, seconds=seconds)
