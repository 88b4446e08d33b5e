"""Payloads as typed values, each by the schema version that it was written with."""

from offloader.reading.typed.book import SchemaBook
from offloader.reading.typed.decoder import DECODE_COLUMNS, OnError, RowDecoder
from offloader.reading.typed.failures import DecodeError
from offloader.reading.typed.remarks import EXTRA
from offloader.reading.typed.versions import Undecodable

__all__ = [
    "DECODE_COLUMNS",
    "EXTRA",
    "DecodeError",
    "OnError",
    "RowDecoder",
    "SchemaBook",
    "Undecodable",
]
