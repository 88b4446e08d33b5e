"""Opening end-to-end encrypted entries, for a reader that has a private key."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import pyarrow as pa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from google.protobuf.message import DecodeError

from offloader.errors import UsageError
from offloader.reading.selection import has_opaque
from offloader.segment import Opaque, join, split
from offloader.wire.entries import Entry, MalformedEntryError, build_entry, parse_entry
from offloader.wire.metadata_pb2 import EncryptionKey

# What Pulsar's clients wrap their data keys with.
_WRAPPING = padding.OAEP(padding.MGF1(hashes.SHA1()), hashes.SHA1(), None)
_MAYBE_ENCRYPTED = (Opaque.ENCRYPTED, Opaque.CHUNK)


class Decrypter:
    def __init__(self, key_files: Sequence[Path]) -> None:
        self.key_files = tuple(key_files)
        self._keys = [_load_key(file) for file in key_files]
        # A producer uses one data key for hours, and unwrapping it is the slow part.
        self._cipher = lru_cache(maxsize=256)(self._unwrap)

    def decrypt(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Needs all columns. An entry that none of the keys opens stays as it is."""
        if not has_opaque(rows):
            yield rows
            return
        start, reasons = 0, rows["__opaque"].to_pylist()
        for is_candidate, run in groupby(each in _MAYBE_ENCRYPTED for each in reasons):
            part = rows.slice(start, len(list(run)))
            start += part.num_rows
            if is_candidate:
                yield from split(list(map(self._open, join(part))), part["__topic"][0].as_py())
            else:
                yield part

    def _open(self, entry: Entry) -> Entry:
        with suppress(MalformedEntryError, DecodeError, InvalidTag, ValueError):
            broker_metadata, metadata, payload = parse_entry(entry.data)
            if cipher := next(filter(None, map(self._cipher, metadata.encryption_keys)), None):
                plain = cipher.decrypt(metadata.encryption_param, payload, None)
                metadata.ClearField("encryption_keys")
                metadata.ClearField("encryption_param")
                metadata.ClearField("encryption_algo")
                return entry._replace(data=build_entry(metadata, plain, broker_metadata))
        return entry

    def _unwrap(self, serialised: bytes) -> AESGCM | None:
        wrapped = EncryptionKey.FromString(serialised).value
        for key in self._keys:
            with suppress(ValueError):
                return AESGCM(key.decrypt(wrapped, _WRAPPING))
        return None


def _load_key(file: Path) -> rsa.RSAPrivateKey:
    try:
        key = serialization.load_pem_private_key(file.read_bytes(), password=None)
    except OSError as error:
        raise UsageError(f"Cannot read the private key {file}: {error.strerror}.") from error
    except (ValueError, TypeError) as error:
        raise UsageError(f"{file} is not a private key in PEM, without a password.") from error
    if not isinstance(key, rsa.RSAPrivateKey):
        raise UsageError(f"{file} is not an RSA key, the only kind that offloader can use.")
    return key
