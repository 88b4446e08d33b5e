"""The peak memory of `run` and `read`, as ledgers grow."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks.bench import Bench, Published
from benchmarks.measuring import Sample, medians
from benchmarks.report import Row, format_megabytes
from benchmarks.workloads import LARGE, MB, Workload

_MOST = 400 * MB
_MOST_GROWTH = 1.15  # what "the same" allows for the allocator's moods

_SHORT = replace(LARGE, name="200mb", title="200 MB ledger", size=200 * MB)
_MEDIUM = replace(LARGE, name="1gb", title="1 GB ledger", size=1000 * MB)
_LONG = replace(LARGE, name="2gb", title="2 GB ledger", size=2000 * MB)


def of_run(bench: Bench) -> Iterator[Row]:
    yield from _growth(bench, "run", _run)
    [sample] = medians(partial(_run, bench, _MEDIUM))
    yield _row("run", bench.hot(_MEDIUM), _MEDIUM, sample)


def of_read(bench: Bench) -> Iterator[Row]:
    yield from _growth(bench, "read", _read)


def _growth(
    bench: Bench, command: str, subject: Callable[[Bench, Workload], Sample]
) -> Iterator[Row]:
    short, long = medians(*(partial(subject, bench, each) for each in (_SHORT, _LONG)))
    yield _row(command, bench.hot(_SHORT), _SHORT, short)
    row, growth = _row(command, bench.hot(_LONG), _LONG, long), long.memory / short.memory
    yield replace(
        row,
        against=f"{_SHORT.title}: {format_megabytes(short.memory)}",
        ratio=f"{growth:.2f}",
        target=f"{row.target}, and ≤ {_MOST_GROWTH}",
        met=row.met and growth <= _MOST_GROWTH,
    )


def _row(command: str, hot: Published, workload: Workload, sample: Sample) -> Row:
    speed = f"{sample.seconds:.1f} s, {format_megabytes(hot.size / sample.seconds)}/s"
    return Row(
        f"`{command}`, {workload.title}",
        f"{format_megabytes(sample.memory)} (took {speed})",
        target=f"< {format_megabytes(_MOST)}",
        met=sample.memory < _MOST,
    )


def _run(bench: Bench, workload: Workload) -> Sample:
    topic = bench.hot(workload).topic
    bench.uncache(topic)
    with bench.scratch_archive(topic) as config:
        return bench.offloader(config, "run", "--quiet")


def _read(bench: Bench, workload: Workload) -> Sample:
    return bench.offloader(bench.cold(workload), "read", bench.hot(workload).topic)
