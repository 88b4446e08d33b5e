"""How fast `run` copies a ledger, and how much it stores."""

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench, Published
from benchmarks.measuring import Sample, measure, medians
from benchmarks.report import Row, compare, format_megabytes
from benchmarks.servers import BUCKET
from benchmarks.workloads import RANDOM, SMALL, STANDARD
from offloader.config import load_config
from offloader.jobs.context import open_context
from offloader.topics import Topic

_SAMPLE_SECONDS = 2
_DRAIN_SECONDS = 10


def rates(bench: Bench) -> Iterator[Row]:
    for workload in bench.chosen(STANDARD):
        hot = bench.hot(workload)
        _drain(bench, hot, _SAMPLE_SECONDS)  # warms up the broker's JVM
        ours, limit, script = medians(
            *(partial(each, bench, hot) for each in (_run, _drain, _script))
        )
        at_least = 0.4 if workload.batched else 0.85
        yield compare(f"{workload.title}: the limit", ours, "drain", limit, at_least)
        is_small = workload.message_size == SMALL.message_size
        yield compare(
            f"{workload.title}: a script", ours, "script", script, 5 if is_small else None
        )


def stored_bytes(bench: Bench) -> Iterator[Row]:
    for workload in bench.chosen([*STANDARD, RANDOM]):
        topic = Topic.parse(bench.hot(workload).topic)
        with open_context(load_config(bench.cold(workload))) as context:
            [segment] = context.catalog.partition(topic, generation=1).segments()
        ratio = segment.size / segment.ledger_size
        ledger = f"ledger: {format_megabytes(segment.ledger_size)}"
        row = (workload.title, format_megabytes(segment.size), ledger, f"{ratio:.2f}")
        most = 1.02 if workload.is_random else 0.4
        yield Row(*row) if workload.codec else Row(*row, f"≤ {most}", ratio <= most)


def _run(bench: Bench, hot: Published) -> Sample:
    bench.uncache(hot.topic)
    with bench.scratch_archive(hot.topic) as config:
        return measure("benchmarks.subjects.run:run", config)


def _drain(bench: Bench, hot: Published, seconds: float = _DRAIN_SECONDS) -> Sample:
    bench.uncache(hot.topic)
    arguments = (bench.servers.service_url, hot.topic, hot.messages, hot.entries, hot.size)
    return measure("benchmarks.subjects.drain:drain", *arguments, seconds=seconds)


def _script(bench: Bench, hot: Published) -> Sample:
    bench.uncache(hot.topic)
    servers = bench.servers
    return measure(
        "benchmarks.subjects.script:copy",
        *(servers.service_url, hot.topic, hot.messages, servers.store_url, BUCKET),
        seconds=bench.seconds(_SAMPLE_SECONDS),
    )
