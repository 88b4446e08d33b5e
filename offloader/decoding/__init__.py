"""Payloads as typed values, each by the schema version that it was written with."""

from offloader.decoding.decoder import DECODE_COLUMNS, RowDecoder
from offloader.decoding.failures import EXTRA, DecodeError, Undecodable
from offloader.decoding.registry import SchemaRegistry

__all__ = ["DECODE_COLUMNS", "EXTRA", "DecodeError", "RowDecoder", "SchemaRegistry", "Undecodable"]
