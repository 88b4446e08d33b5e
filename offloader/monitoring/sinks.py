"""Where a job's metrics stay between runs.

A run that fails knows little, so each sink hands it what the last one left, to carry forward.
"""

import fcntl
import os
from base64 import urlsafe_b64encode
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from prometheus_client import CollectorRegistry, Metric, generate_latest, write_to_textfile
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from offloader.errors import OffloaderError
from offloader.network.certificates import without_strict_checks

_JOB = "offloader"
_PUSH_SECONDS = 5.0


class Series(NamedTuple):
    name: str
    labels: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, name: str, /, **labels: str) -> "Series":
        return cls(name, tuple(sorted(labels.items())))


Samples = dict[Series, float]
Group = Mapping[str, str]  # the labels that tell one job's samples from another's
Change = Callable[[Samples], Samples]


class MetricsSink(Protocol):
    def update(self, group: Group, change: Change) -> None:
        """Replace the group's samples. `change` sees and gives them without the group's labels."""


class Memory(Collector):
    """Samples as a collector, of the group that was last updated. `helps` describes each name."""

    def __init__(self, helps: Mapping[str, str], samples: Samples | None = None) -> None:
        self._helps = helps
        self._samples = samples or {}
        self.registry = CollectorRegistry()
        self.registry.register(self)

    def update(self, group: Group, change: Change) -> None:
        self._samples = _within(group, change(_of_group(group, self._samples)))

    def collect(self) -> Iterator[Metric]:
        by_name: dict[str, Samples] = defaultdict(dict)
        for series, value in sorted(self._samples.items()):
            by_name[series.name][series] = value
        for name, samples in by_name.items():
            kind = "counter" if name.endswith("_total") else "gauge"
            family = Metric(name.removesuffix("_total"), self._helps[name], kind)
            for series, value in samples.items():
                family.add_sample(name, dict(series.labels), value)
            yield family


class Textfile:
    """For node_exporter's textfile collector. Several groups can share one file."""

    def __init__(self, helps: Mapping[str, str], path: Path) -> None:
        self._helps = helps
        self._path = path

    def update(self, group: Group, change: Change) -> None:
        try:
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                # The file itself is replaced, so it cannot carry the lock.
                fcntl.flock(folder, fcntl.LOCK_EX)
                self._rewrite(group, change)
            finally:
                os.close(folder)
        except OSError as error:
            raise OffloaderError(
                f"Cannot write metrics to {self._path}: {error.strerror}. Check metrics.textfile."
            ) from error

    def _rewrite(self, group: Group, change: Change) -> None:
        text = self._path.read_text("utf-8", "replace") if self._path.exists() else ""
        before = _parse(text, self._helps)
        after = {series: value for series, value in before.items() if not _is_in(group, series)}
        after |= _within(group, change(_of_group(group, before)))
        write_to_textfile(str(self._path), Memory(self._helps, after).registry)


class Pushgateway:
    def __init__(self, helps: Mapping[str, str], url: str) -> None:
        self._helps = helps
        self._url = url

    def update(self, group: Group, change: Change) -> None:
        import httpx  # Only a Pushgateway needs it.

        # The Pushgateway adds these labels to what it is sent, `instance` as an empty one.
        key = {"job": _JOB, **group}
        path = "/".join(
            f"{name}@base64/{urlsafe_b64encode(value.encode()).decode()}"
            for name, value in key.items()
        )
        try:
            trust = without_strict_checks(httpx.create_ssl_context())
            with httpx.Client(base_url=self._url, timeout=_PUSH_SECONDS, verify=trust) as client:
                before = _parse(client.get("/metrics").raise_for_status().text, self._helps)
                samples = change(_of_group({**key, "instance": ""}, before))
                body = generate_latest(Memory(self._helps, samples).registry)
                client.put(f"/metrics/{path}", content=body).raise_for_status()
        # The others come of SSL_CERT_FILE, or of a proxy, in the environment.
        except (httpx.HTTPError, OSError, ImportError) as error:
            refused = isinstance(error, httpx.HTTPStatusError)
            cause = str(error).partition(" for url")[0] if refused else str(error) or "no answer"
            raise OffloaderError(
                f"Cannot push metrics to {self._url}: {cause}. Check metrics.pushgateway."
            ) from error


def _parse(text: str, names: Mapping[str, str]) -> Samples:
    """A damaged line is dropped, or it would stop every later report."""
    samples = {}
    for line in text.split("\n"):
        if line.partition("{")[0] in names:
            try:
                [family] = text_string_to_metric_families(line)
                [sample] = family.samples
            except (ValueError, IndexError):
                continue
            samples[Series.of(sample.name, **sample.labels)] = sample.value
    return samples


def _is_in(group: Group, series: Series) -> bool:
    labels = dict(series.labels)
    return all(labels.get(name, "") == value for name, value in group.items())


def _of_group(group: Group, samples: Samples) -> Samples:
    return {
        Series(series.name, tuple(pair for pair in series.labels if pair[0] not in group)): value
        for series, value in samples.items()
        if _is_in(group, series)
    }


def _within(group: Group, samples: Samples) -> Samples:
    return {
        Series.of(series.name, **dict(series.labels), **group): value
        for series, value in samples.items()
    }
