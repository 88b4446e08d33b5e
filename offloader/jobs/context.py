"""One archive together with its cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from offloader.broker import Broker
from offloader.catalog import Catalog, hold_name
from offloader.config import Config
from offloader.store import open_store


@dataclass(frozen=True)
class JobContext:
    config: Config
    broker: Broker
    catalog: Catalog

    @property
    def hold_name(self) -> str:
        return hold_name(self.config.store.url, self.config.require_pulsar().subscription_prefix)


@contextmanager
def open_context(config: Config) -> Iterator[JobContext]:
    """Nothing is contacted until it is used."""
    with Broker(config.require_pulsar()) as broker, open_store(config.store) as store:
        yield JobContext(config, broker, Catalog(store))
