"""The catalog that needs no server: one object has the metadata, and is replaced conditionally.

Each version is then copied to where engines look for a table that has no catalog. To create that
copy could not be the commit: old ones are deleted, and a slow writer would find its name free.
"""

from collections.abc import Sequence

from pyiceberg.exceptions import ValidationError
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil, new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import TableUpdate, update_table_metadata

from offloader.errors import OffloaderError
from offloader.iceberg.catalogs.interface import ConflictError, Version
from offloader.iceberg.names import TableName
from offloader.iceberg.records import REBUILD
from offloader.iceberg.store_io import StoreIO

# Trino can follow one file, if that is named like a version. The versions begin at 1.
POINTER = "metadata/v0.metadata.json"
_HINT = "metadata/version-hint.text"


class BucketCatalog:
    def __init__(self, io: StoreIO, name: TableName) -> None:
        self._io = io
        self._store = io.store
        self._name = name
        self._pointer = name.folder + POINTER
        self._hint = name.folder + _HINT

    def load(self) -> Version | None:
        if (stored := self._store.get(self._pointer)) is None:
            return None
        try:
            return self._version(TableMetadataUtil.parse_raw(stored.body.decode()), stored.etag)
        except (ValueError, ValidationError) as error:
            location = self._io.location_of(self._pointer)
            raise OffloaderError(f"{location} is damaged.", REBUILD) from error

    def create(self, schema: Schema, spec: PartitionSpec, properties: dict[str, str]) -> Version:
        location = self._io.location_of(self._name.folder).rstrip("/")
        metadata = new_table_metadata(schema, spec, UNSORTED_SORT_ORDER, location, dict(properties))
        return self._committed(metadata, self._store.create(self._pointer, _encode(metadata)))

    def commit(self, base: Version, updates: Sequence[TableUpdate]) -> Version:
        # Validating it is also far quicker than the deep copy that is made otherwise.
        metadata = update_table_metadata(base.metadata, tuple(updates), enforce_validation=True)
        etag = self._store.replace(self._pointer, _encode(metadata), base.handle)
        return self._committed(metadata, etag)

    def publish(self, version: Version) -> None:
        store, sequence = self._store, version.metadata.next_sequence_number() - 1
        wanted = str(sequence + 1).encode()
        # The hint is read before the pointer, so a slow writer cannot take it back.
        while (hint := store.get(self._hint)) is None or hint.body != wanted:
            if store.etag(self._pointer) != version.handle:
                return
            store.put(self._copy_key(sequence), _encode(version.metadata))
            if (
                store.replace(self._hint, wanted, hint.etag)
                if hint
                else store.create(self._hint, wanted)
            ):
                return

    def metadata_files(self, version: Version) -> set[str]:
        copies = (self._copy_key(each.sequence_number or 0) for each in version.metadata.snapshots)
        return {version.location, *map(self._io.location_of, (self._hint, *copies))}

    def drop(self) -> None:
        self._store.delete([self._hint, self._pointer])

    def _committed(self, metadata: TableMetadata, etag: str | None) -> Version:
        if etag is None:
            raise ConflictError(f"Table {self._name} was changed by someone else.")
        version = self._version(metadata, etag)
        self.publish(version)
        return version

    def _version(self, metadata: TableMetadata, etag: str) -> Version:
        key = self._copy_key(metadata.next_sequence_number() - 1)
        return Version(metadata, self._io.location_of(key), etag)

    def _copy_key(self, sequence: int) -> str:
        """Every commit adds one snapshot, so the numbers have no holes. Engines count on that."""
        return f"{self._name.folder}metadata/v{sequence + 1}.metadata.json"


def _encode(metadata: TableMetadata) -> bytes:
    return metadata.model_dump_json().encode()
