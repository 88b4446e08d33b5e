"""Telling the user of a stock client that a topic has history which the broker cannot give it."""

import logging
import re
import threading
from collections.abc import Iterable
from contextlib import suppress

from offloader.errors import UnknownTopicError
from offloader.reading.source import Source, Tiers, find_sources
from offloader.topics import Topic

log = logging.getLogger(__name__)

Topics = str | list[str] | re.Pattern[str]  # as pulsar-client's `subscribe` takes them

_LONGEST_WAIT_SECONDS = 3.0


class UnseenHistory:
    """It looks at each topic once. A store that is down fails no caller, and delays it little."""

    def __init__(self, tiers: Tiers) -> None:
        self._tiers = tiers
        self._looked_at: set[Topic | re.Pattern[str]] = set()

    def tell(self, topics: Topics) -> None:
        looking = threading.Thread(target=self._look, args=[topics], daemon=True)
        looking.start()
        looking.join(_LONGEST_WAIT_SECONDS)

    def _look(self, topics: Topics) -> None:
        try:
            for topic in filter(self._is_new, self._named(topics)):
                if self._has_unseen(topic):
                    log.warning(
                        "%s has messages that are only in the bucket. Consumers, table views and "
                        "compacted readers see only what the broker has. For the whole history, "
                        "use a plain create_reader, or scan.",
                        topic,
                    )
        except Exception as error:  # The client may even have been closed meanwhile.
            log.warning("Cannot tell whether %s has history in the bucket. %s", topics, error)

    def _named(self, topics: Topics) -> Iterable[Topic]:
        if isinstance(topics, re.Pattern):
            archived = self._tiers.catalog.topics() if self._is_new(topics) else ()
            return [t for t in archived if topics.fullmatch(t.url) or topics.fullmatch(str(t))]
        names = [topics] if isinstance(topics, str) else topics
        return [Topic.parse(each) for each in names if not each.startswith("non-persistent://")]

    def _is_new(self, name: Topic | re.Pattern[str]) -> bool:
        is_new = name not in self._looked_at
        self._looked_at.add(name)
        return is_new

    def _has_unseen(self, topic: Topic) -> bool:
        with suppress(UnknownTopicError):
            if self._tiers.catalog.topic(topic):
                return any(map(self._has_only_cold, find_sources(self._tiers, topic, "all")))
        return False

    def _has_only_cold(self, source: Source) -> bool:
        catalog, broker = source.find_catalog(self._tiers.catalog), self._tiers.broker
        segments = catalog.segments() if catalog else ()
        first = next((each.ledger for each in segments if each.messages), None)
        if first is None or broker is None or source.created_at is None:
            return first is not None
        return first < broker.admin.ledgers(source.partition).ledgers[0].id
