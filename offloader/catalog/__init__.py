"""What is cold: the bucket's own account of its contents."""

from offloader.catalog.archive import Catalog
from offloader.catalog.generations import Generation, TopicRecord
from offloader.catalog.identity import generation_of, is_live, live_generation, live_partitions
from offloader.catalog.marker import FORMAT, Marker, claim, find_marker, hold_name, require_marker
from offloader.catalog.partition import PartitionCatalog
from offloader.catalog.records import Gap, Head, HoldIdentity, Origin, Segment, Story, Totals

__all__ = [
    "FORMAT",
    "Catalog",
    "Gap",
    "Generation",
    "Head",
    "HoldIdentity",
    "Marker",
    "Origin",
    "PartitionCatalog",
    "Segment",
    "Story",
    "TopicRecord",
    "Totals",
    "claim",
    "find_marker",
    "generation_of",
    "hold_name",
    "is_live",
    "live_generation",
    "live_partitions",
    "require_marker",
]
