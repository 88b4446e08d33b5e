"""pyiceberg's files, in our store: so a table has its credentials, its retries and its checks."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from pyiceberg.io import FileIO, InputFile, InputStream, OutputFile, OutputStream
from pyiceberg.typedef import Properties

from offloader.errors import OffloaderError
from offloader.iceberg.names import TABLES
from offloader.store import ObjectMissingError, Store

_STORE = "offloader.store"
_LOCATION = "offloader.location"
_AVRO_MAGIC = b"Obj\x01"
_AVRO_MARKER_BYTES = 16


class DamagedFileError(OffloaderError):
    """A file of a table is not as it was written."""


@contextmanager
def parsing(location: str) -> Iterator[None]:
    """The parsers raise all kinds of error."""
    try:
        yield
    except (OffloaderError, MemoryError):
        raise
    except Exception as error:
        raise DamagedFileError(f"{location} cannot be parsed.") from error


class StoreIO(FileIO):
    """Its files are metadata, and are read and written whole."""

    def __init__(self, properties: Properties) -> None:
        """A catalog makes one from its properties, so those carry the store."""
        super().__init__(properties)
        self.store: Store = properties[_STORE]
        self._location: str = properties[_LOCATION]

    @classmethod
    def properties_for(cls, store: Store, archive_location: str) -> dict[str, Any]:
        name = f"{cls.__module__}.{cls.__name__}"
        return {"py-io-impl": name, _STORE: store, _LOCATION: archive_location}

    def location_of(self, key: str) -> str:
        return self._location + key

    def is_in_archive(self, location: str) -> bool:
        return _as_we_write_it(location).startswith(self._location + TABLES)

    def key_of(self, location: str) -> str:
        if not self.is_in_archive(location):
            raise OffloaderError(
                f"A table has the file {location}, which is not under {self._location}{TABLES}.",
                "If the archive was moved, `offloader table rebuild` makes the table anew.",
            )
        return _as_we_write_it(location).removeprefix(self._location)

    def new_input(self, location: str) -> InputFile:
        return _File(location, self.store, self.key_of(location))

    def new_output(self, location: str) -> OutputFile:
        return _File(location, self.store, self.key_of(location))

    def delete(self, location: str | InputFile | OutputFile) -> None:
        self.store.delete(
            [self.key_of(location if isinstance(location, str) else location.location)]
        )


def _as_we_write_it(location: str) -> str:
    """Hadoop writes file:///x as file:/x."""
    return location if "://" in location else location.replace(":/", ":///", 1)


class _File(InputFile, OutputFile):
    def __init__(self, location: str, store: Store, key: str) -> None:
        super().__init__(location)
        self._store = store
        self._key = key
        self._written: int | None = None

    def __len__(self) -> int:
        return self._written or self._store.size(self._key) or 0

    def exists(self) -> bool:
        return self._store.size(self._key) is not None

    def open(self, seekable: bool = True) -> InputStream:
        if (stored := self._store.get(self._key)) is None:
            raise ObjectMissingError(f"{self.location} is missing.")
        if self._key.endswith(".avro") and not _is_whole_avro(stored.body):
            raise DamagedFileError(f"{self.location} is not a whole Avro file.")
        return cast(InputStream, io.BytesIO(stored.body))

    def to_input_file(self) -> InputFile:
        return self

    def create(self, overwrite: bool = False) -> OutputStream:
        """Every name is new, since it has a random part."""
        return _Output(self)

    def put(self, body: bytes) -> None:
        self._store.put(self._key, body)
        self._written = len(body)


def _is_whole_avro(body: bytes) -> bool:
    """pyiceberg's decoder would read past the end. Every block ends as the header does."""
    marker = body[-_AVRO_MARKER_BYTES:]
    return body.startswith(_AVRO_MAGIC) and body.find(marker) < len(body) - len(marker)


class _Output:
    def __init__(self, file: _File) -> None:
        self._file = file
        self._body = bytearray()

    def __enter__(self) -> "_Output":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def write(self, b: bytes) -> int:
        self._body += b
        return len(b)

    def tell(self) -> int:
        return len(self._body)

    def close(self) -> None:
        self._file.put(bytes(self._body))
