"""The metrics of several workers, as those of one gateway."""

from collections.abc import Callable, Iterable
from operator import add

from prometheus_client import Metric
from prometheus_client.samples import Sample

_NOT_ADDED: dict[str, Callable[[float, float], float]] = {
    "offloader_gateway_store_down": max,
    "process_start_time_seconds": min,
}


def add_up(metrics: Iterable[Metric]) -> list[Metric]:
    totals: dict[str, Metric] = {}
    samples: dict[tuple[str, str, frozenset[tuple[str, str]]], Sample] = {}
    for metric in metrics:
        totals.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
        for sample in metric.samples:
            key = metric.name, sample.name, frozenset(sample.labels.items())
            combine = min if sample.name.endswith("_created") else _NOT_ADDED.get(sample.name, add)
            value = combine(samples[key].value, sample.value) if key in samples else sample.value
            samples[key] = sample._replace(value=value)
    for (name, *_), sample in samples.items():
        totals[str(name)].samples.append(sample)
    return list(totals.values())
