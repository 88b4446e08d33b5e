"""Chunked messages that start in the bucket and end on the broker.

On a shared subscription the broker sends no chunk whose first it lacks, or sends it to a consumer
of its own choice. So the hot chunks are read here, and go with the last cold one.
"""

from collections import defaultdict
from collections.abc import Iterator

from offloader.broker import Broker
from offloader.errors import BrokerUnavailableError
from offloader.gateway.cold.pages import EntryPage, metadata_of, page_of
from offloader.positions import EARLIEST
from offloader.topics import Topic
from offloader.wire.entries import Entry

# A producer sends a message's chunks back to back, so only other producers' entries come between.
_ENTRIES_TO_SEARCH = 1000
_BYTES_TO_SEARCH = 64 << 20
_PREFETCH_BYTES = 1 << 20
_RECEIVE_SECONDS = 30.0

# By the name of their message and the number of the chunk before them.
HotChunks = dict[tuple[bytes, int], EntryPage]


def find_hot_chunks(broker: Broker, partition: Topic) -> HotChunks:
    """Those at the start of the broker's log whose first chunk it no longer has."""
    whole: set[bytes] = set()
    split: dict[bytes, list[Entry]] = defaultdict(list)
    unfinished: set[bytes] = set()
    searched = 0
    for count, entry in enumerate(_hot_entries(broker, partition)):
        metadata = metadata_of(entry.data)
        if metadata.chunk_id == 0:
            whole.add(metadata.uuid)
            unfinished.discard(metadata.uuid)
        elif metadata.uuid not in whole:
            split[metadata.uuid].append(entry)
            is_last = metadata.chunk_id == metadata.num_chunks_from_msg - 1
            (unfinished.discard if is_last else unfinished.add)(metadata.uuid)
            continue
        searched += len(entry.data)
        # One that its producer gave up on is never finished.
        factor = 10 if unfinished else 1
        if count >= factor * _ENTRIES_TO_SEARCH or searched >= factor * _BYTES_TO_SEARCH:
            break
    return {
        (name, metadata_of(entries[0].data).chunk_id - 1): page_of(entries[0].position, entries)
        for name, entries in split.items()
    }


def _hot_entries(broker: Broker, partition: Topic) -> Iterator[Entry]:
    with broker.read(partition, EARLIEST, prefetch_bytes=_PREFETCH_BYTES) as stream:
        last, position = stream.last_position(), EARLIEST
        while last and position[:2] < last[:2]:
            if not (entries := stream.receive(_RECEIVE_SECONDS)):
                raise BrokerUnavailableError(f"The broker does not deliver {partition}.")
            yield from entries
            position = entries[-1].position
