"""A segment in memory that notes what is read from it."""

import random

from offloader import segment
from tests.support.entry_shapes import PUBLISHED, TOPIC, batch, item

KEY = "data/orders/5.parquet"


def random_batches(count, seed=0):
    """Entries of 100 KB, published a second apart."""
    rng = random.Random(seed)
    return [
        batch(
            [item(rng.randbytes(1000), partition_key=b"%d" % index) for index in range(100)],
            entry=entry,
            publish_time=PUBLISHED + 1000 * entry,
        )
        for entry in range(count)
    ]


class StoredSegment:
    def __init__(self, entries, metadata="{}"):
        self.entries = entries
        self.data = bytearray()
        self.reads = []
        writer = segment.SegmentWriter(self.data.extend)
        for rows in segment.split(entries, TOPIC):
            writer.write(rows)
        self.facts = writer.finish(metadata)

    def read(self, start, length):
        self.reads.append((start, length))
        return bytes(self.data[start : start + length])

    def open(self, catalogued=True):
        self.reads.clear()
        if not catalogued:
            return segment.SegmentFile(KEY, self.read, len(self.data))
        facts = self.facts
        return segment.SegmentFile(
            KEY, self.read, facts.size, facts.footer_size, facts.footer_checksum
        )

    def load(self, catalogued=True, **where):
        range_requests = self.open(catalogued).range_requests(**where)
        return [
            rows for each in range_requests for piece in each.fetch() for rows in piece.decode()
        ]

    def check(self):
        chunks = (bytes(self.data[at : at + 50_001]) for at in range(0, len(self.data), 50_001))
        return self.open(catalogued=False).check(chunks)
