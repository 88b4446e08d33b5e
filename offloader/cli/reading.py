"""The bucket and the broker, for the commands that can do without the broker."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from offloader.config import Config
from offloader.errors import BrokerUnavailableError, UsageError
from offloader.reading.source import Tiers, open_tiers

_ADVICE = "To read the bucket alone, add --cold-only."


@contextmanager
def reading_from(
    config: Config, *, cold_only: bool, private_keys: Sequence[Path] = ()
) -> Iterator[Tiers]:
    if config.pulsar is None and not cold_only:
        raise UsageError(f"The configuration has no `pulsar` section. {_ADVICE}")
    try:
        with open_tiers(config, cold_only=cold_only, private_keys=private_keys) as tiers:
            yield tiers
    except BrokerUnavailableError as error:
        raise BrokerUnavailableError(f"{error} {_ADVICE}") from error
