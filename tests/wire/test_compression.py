"""Each codec has the framing of Pulsar's clients, and refuses damaged payloads."""

import pyarrow as pa
import pytest

from offloader.wire.compression import Codec, compress, decompress
from offloader.wire.entries import (
    MalformedEntryError,
)

CODECS = [codec for codec in Codec if codec]
TEXT = b"order 17 was paid; " * 50


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("data", [b"", b"x", TEXT], ids=len)
def test_each_codec_round_trips(codec, hard, data):
    assert decompress(codec, compress(codec, data, hard=hard), len(data)) == data


@pytest.mark.parametrize(
    ("codec", "name"), [(Codec.LZ4, "lz4_raw"), (Codec.ZSTD, "zstd"), (Codec.SNAPPY, "snappy")]
)
def test_the_framing_is_that_of_another_implementation(codec, name):
    assert decompress(codec, pa.compress(TEXT, name, asbytes=True), len(TEXT)) == TEXT
    assert pa.decompress(compress(codec, TEXT), len(TEXT), name, asbytes=True) == TEXT


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("size", [0, len(TEXT) - 1, len(TEXT) + 1])
def test_a_wrong_size_is_malformed(codec, size):
    with pytest.raises(MalformedEntryError):
        decompress(codec, compress(codec, TEXT), size)


@pytest.mark.parametrize("codec", [*CODECS, 9])
@pytest.mark.parametrize("payload", [b"", b"\xff", b"\xff" * 40], ids=len)
def test_junk_is_malformed(codec, payload):
    with pytest.raises(MalformedEntryError):
        decompress(codec, payload, 100)
