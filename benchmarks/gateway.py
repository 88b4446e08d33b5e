"""Stock clients through `offloader serve`, against the same clients at the broker."""

import json
import resource
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import median

import pulsar

from benchmarks import workloads
from benchmarks.bench import Bench, Published
from benchmarks.measuring import REPEATS, Sample, medians
from benchmarks.reading import java_on_the_broker
from benchmarks.report import Row, compare, format_megabytes
from benchmarks.serving import serving
from benchmarks.workloads import LOGS, MB, SMALL, UNBATCHED, Workload
from localstack import programs
from localstack.jvm import java_command
from offloader.topics import Topic

_NAMESPACE = "public/trimmed"
_SAMPLE_SECONDS = 3
# The broker's own rate varies by a tenth between rounds, which is more than is being compared.
REPEATS_NEAR_PARITY = 9
_READERS = 8
_IDLE_READERS = 1000
_IDLE_MEMORY = 500 * MB


@dataclass(frozen=True)
class Trimmed:
    """A workload that only the bucket has."""

    published: Published
    ledger: int
    config: Path


def rates(bench: Bench) -> Iterator[Row]:
    for workload in bench.chosen([SMALL, LOGS, UNBATCHED]):
        trimmed = trim(bench, workload)
        with serving(trimmed.config) as gateway:
            contenders = (
                partial(_cold, bench, trimmed),
                partial(_hot, bench, gateway.url, bench.hot(workload)),
                partial(java_on_the_broker, bench, workload),
            )
            for warm_up in contenders[1:]:
                warm_up()
            cold, hot, direct = medians(*contenders, repeats=REPEATS_NEAR_PARITY)
            at_least = 1.2 if workload.batched else 6
            yield compare(f"Cold, {workload.title}", cold, "broker", direct, at_least)
            yield compare(f"Hot, {workload.title}", hot, "broker", direct, 0.95)
            if workload is SMALL:
                yield _spread(gateway.url, trimmed)
        if workload is SMALL:
            yield _idle(bench, trimmed)


def _read(bench: Bench, url: str, topic: Published) -> Sample:
    return bench.java.read(url, topic.topic, topic.messages, bench.seconds(_SAMPLE_SECONDS))


def _cold(bench: Bench, trimmed: Trimmed) -> Sample:
    """Through a new gateway, so that nothing is in its cache."""
    with serving(trimmed.config) as gateway:
        return _read(bench, gateway.url, trimmed.published)


def _hot(bench: Bench, url: str, topic: Published) -> Sample:
    bench.uncache(topic.topic)
    return _read(bench, url, topic)


def _spread(url: str, trimmed: Trimmed) -> Row:
    """Each time includes subscribing. The first round warms up the JVM."""
    topic = trimmed.published
    arguments = [url, topic.topic, topic.entries, topic.messages // topic.entries, trimmed.ledger]
    command = [
        *java_command(programs.pulsar_version(), heap="1g", quick_start=False),
        Path(__file__).parent / "java/Spread.java",
        *map(str, arguments + [1, _READERS] * (1 + REPEATS)),
    ]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    found = defaultdict(list)
    for _, readers, rate in (line.split() for line in output.splitlines() if "spread " in line):
        found[int(readers)].append(float(rate))
    together, alone = (round(median(found[readers][1:]), -3) for readers in (_READERS, 1))
    what = f"{_READERS} cold readers at different positions, together"
    row = what, f"{together:,.0f}/s", f"one: {alone:,.0f}/s", f"{together / alone:.2f}"
    return Row(*row, "≥ 1", together >= alone)


def _idle(bench: Bench, trimmed: Trimmed) -> Row:
    """Each is at its own place in the cold part, with a full receiver queue."""
    topic, count = trimmed.published, bench.scaled(_IDLE_READERS)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # A client has one connection for lookups, and another for its reader.
    with serving(trimmed.config, max_connections=3 * count) as gateway, ExitStack() as clients:
        readers, peak = [], 0
        for number in range(count):
            client = gateway.client()
            clients.callback(client.shutdown)
            start = pulsar.MessageId(-1, trimmed.ledger, number * (topic.entries - 2) // count, -1)
            readers.append(client.create_reader(topic.topic, start))
            peak = max(peak, gateway.process.memory_info().rss)
        for reader in readers:
            reader.read_next(60_000)
            peak = max(peak, gateway.process.memory_info().rss)
    what = f"Peak memory with {count:,} idle cold readers, a client each"
    target = f"≤ {format_megabytes(_IDLE_MEMORY)}"
    return Row(what, format_megabytes(peak), target=target, met=peak <= _IDLE_MEMORY)


def trim(bench: Bench, workload: Workload) -> Trimmed:
    count = bench.scaled(workload.size // workload.message_size)
    record = bench.folder / f"{workload.name}-{count}.trimmed"
    if not record.exists():
        partition = Topic.parse(f"{_NAMESPACE}/{workload.name}-{time.time_ns()}")
        config = bench.new_archive(str(partition))
        bench.admin.put(f"/namespaces/{_NAMESPACE}")  # It may be there already.
        bench.broker.provisioning.create(partition, 0)
        bench.offloader(config, "run", "--quiet")  # takes the hold
        published = bench.publish(str(partition), workloads.entries(workload, count))
        ledger = bench.broker.admin.ledgers(partition).ledgers[0].id
        bench.offloader(config, "run", "--quiet")
        while bench.broker.admin.ledgers(partition).ledgers[0].id == ledger:
            bench.uncache(str(partition))  # stores the hold's position at once
            bench.admin.post(f"/persistent/{partition}/trim").raise_for_status()
        record.write_text(json.dumps([asdict(published), ledger, str(config)]))
    fields, ledger, path = json.loads(record.read_text())
    return Trimmed(Published(**fields), ledger, Path(path))
