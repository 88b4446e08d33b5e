"""Payloads as typed values, each by the schema version that it was written with."""

from offloader.decoding.decoder import DECODE_COLUMNS, OnError, RowDecoder
from offloader.decoding.failures import DecodeError
from offloader.decoding.registry import SchemaRegistry
from offloader.decoding.remarks import EXTRA
from offloader.decoding.versions import Undecodable

__all__ = [
    "DECODE_COLUMNS",
    "EXTRA",
    "DecodeError",
    "OnError",
    "RowDecoder",
    "SchemaRegistry",
    "Undecodable",
]
