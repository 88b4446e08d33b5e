"""A log's messages as the record batches that answer a Fetch. Start at `reading`."""

from offloader.gateway.kafka.records.reading import Records, read_records

__all__ = ["Records", "read_records"]
