"""The bucket: a small interface over S3, with every retry inside it."""

from offloader.store.interface import (
    Listed,
    ObjectChangedError,
    ObjectMissingError,
    Store,
    StoreClosedError,
    Stored,
    Upload,
)
from offloader.store.s3.inspection import Inspection, LifecycleRule
from offloader.store.s3.store import S3Store
from offloader.store.s3.uploads import repeating_lost_uploads

__all__ = [
    "Inspection",
    "LifecycleRule",
    "Listed",
    "ObjectChangedError",
    "ObjectMissingError",
    "S3Store",
    "Store",
    "StoreClosedError",
    "Stored",
    "Upload",
    "repeating_lost_uploads",
]
